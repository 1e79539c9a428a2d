"""The command that downloads and compiles the CUDA peers."""

import shutil
from pathlib import Path

import click
import torch

from benchmarks.attention.contender import Missing
from benchmarks.attention.packages import PACKAGES

peers_option = click.option(
    "--peers",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/peers",
    show_default=True,
    help="The folder for the CUDA peers' sources and libraries.",
)


@click.command()
@peers_option
@click.option("--again", is_flag=True, help="Compile anew, as another GPU needs.")
def main(peers: Path, again: bool) -> None:
    """Download the CUDA peers with pip and compile them, unless that is done.

    Compiling needs nvcc and a CUDA build of torch. Without a GPU, set TORCH_CUDA_ARCH_LIST.
    """
    failed = False
    for package in PACKAGES:
        try:
            package.download(peers)
            if again:
                package.library(peers).unlink(missing_ok=True)
            if not package.library(peers).exists():
                if torch.version.cuda is None or shutil.which("ninja") is None:
                    raise Missing("downloaded, but compiling needs a CUDA build of torch, and ninja on the PATH")
                package.compile(peers)
            click.echo(f"{package.name}: {package.library(peers)}")
        except Exception as error:  # The compilers' and the packages' own failures are of any type.
            click.echo(f"{package.name}: {error}", err=True)
            failed = True
    raise SystemExit(3 if failed else 0)


if __name__ == "__main__":
    main()
