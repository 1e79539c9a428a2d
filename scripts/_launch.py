"""What the scripts beside this one share."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn


def launch(command: str) -> NoReturn:
    """Run a detrt command, in the checkout's own environment if this Python lacks detrt."""
    own = Path(__file__).resolve().parents[1] / ".venv/bin/python"
    python = sys.executable if find_spec("detrt") else str(own)
    if not Path(python).exists():
        sys.stderr.write("detrt is not installed: run scripts/demo.sh once\n")
        sys.exit(3)
    os.execv(python, [python, "-m", "detrt", command, *sys.argv[1:]])
