"""`detrt plugin build`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

import detrt
from detrt.cli import options
from detrt.cli.blocks import Block, fields
from detrt.cli.output import run

if TYPE_CHECKING:
    from detrt.system.plugin import Libraries


@click.group()
def plugin() -> None:
    """Compile the TensorRT plugin."""


@plugin.command("build")
@options.tensorrt_root
@options.as_json
def build_plugin(tensorrt_root: Path | None, as_json: bool) -> None:
    """Compile the kernels and the plugin for this machine's TensorRT and GPU."""
    run(partial(detrt.build_plugin, tensorrt_root), _report, as_json)


def _report(libraries: Libraries) -> Iterator[Block]:
    from detrt.system.machine import HEADERS_FIX

    plugin_library = libraries.plugin_library or f"not built, for lack of headers: {HEADERS_FIX}"
    return fields({"Kernel library": str(libraries.kernel_library), "Plugin library": str(plugin_library)})
