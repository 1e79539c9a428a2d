"""The command line: options and printing. Nothing else prints."""
