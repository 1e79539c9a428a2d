#!/usr/bin/env python3
"""`detrt build`, in the checkout's own environment if this Python lacks detrt."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    own = Path(__file__).resolve().parents[1] / ".venv/bin/python"
    python = sys.executable if find_spec("detrt") else str(own)
    if not Path(python).exists():
        sys.stderr.write("detrt is not installed: run scripts/demo.sh once\n")
        sys.exit(3)
    os.execv(python, [python, "-m", "detrt", "build", *sys.argv[1:]])
