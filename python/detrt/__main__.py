from detrt.cli.main import main

main()
