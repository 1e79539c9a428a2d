"""The entry point, which turns failures into a message and an exit status."""

import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click
from pydantic import ValidationError

from detrt.cli.commands import cli
from detrt.cli.output import print_json
from detrt.errors import DetrtError, InputError, MachineError


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Scratch files and the child are then cleaned up.
    try:
        sys.exit(cli.main(arguments, "detrt", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        message, status = error.format_message(), InputError.exit_status
    except (DetrtError, ValidationError, OSError, MemoryError, click.Abort) as error:
        message, status = _explain(error)
        click.echo(f"Error: {message}", err=True)
    if "--json" in arguments:
        print_json({"error": message, "exit_status": status})
    sys.exit(status)


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, DetrtError):
        return str(error), error.exit_status
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{problem['loc'][0]} cannot be {problem['input']}: {problem['msg']}", InputError.exit_status
    if isinstance(error, click.Abort):
        return "interrupted", 128 + signal.SIGINT
    return str(error) or "out of memory", MachineError.exit_status
