"""The entry point, which turns failures into a message and an exit status."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from detrt.cli.commands import (
    build,
    compare,
    deepstream,
    detect,
    doctor,
    evaluate,
    export,
    inspect,
    parity,
    plugin,
    profile,
    swap,
    triton,
)
from detrt.cli.output import Terminal, print_json, report_failure
from detrt.errors import InputError, ParityError
from detrt.urls import without_secrets
from detrt.version import VERSION

_COMMANDS = [build.build, export.export, swap.swap, inspect.inspect, parity.parity, plugin.plugin, doctor.doctor]
_COMMANDS += [detect.detect, evaluate.evaluate, profile.profile, compare.compare, triton.triton]
_COMMANDS += [deepstream.deepstream]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click would exit with 1, which is the status of a failed check.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more as it exits.
            ctx.exit(128 + signal.SIGPIPE)


@click.group(
    cls=_Commands,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION)
def cli() -> None:
    """From an RT-DETR checkpoint or ONNX file to a TensorRT engine that is checked against the original.

    MODEL is demo, a Hugging Face hub id, a transformers folder, an upstream .pth, or an .onnx file.

    Exit status: 0 done, 1 parity failed, 2 bad input, 3 this machine lacks something, 4 a crash.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Scratch files and the child are then cleaned up.
    details: dict[str, object] = {}
    try:
        sys.exit(cli.main(arguments, "detrt", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        Terminal().show(without_secrets(usage.getvalue()).rstrip().split("\n"), to_stderr=True)
        message, status = without_secrets(error.format_message()), InputError.exit_status
    except Exception as error:
        message, status = report_failure(error, Terminal())
        details = {"check": error.check} if isinstance(error, ParityError) else {}
    if "--json" in arguments:
        print_json({"error": message, "exit_status": status} | details)
    sys.exit(status)
