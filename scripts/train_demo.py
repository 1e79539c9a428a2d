#!/usr/bin/env python3
"""Train the demo detector on generated shapes."""

from pathlib import Path

import click
import torch
from rich.progress import track

from detrt.model import training
from detrt.model.detector import RTDETR


@click.command(help=__doc__)
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--steps", type=click.IntRange(20), default=6000, show_default=True)
def main(output: Path, steps: int) -> None:
    torch.manual_seed(training.TRAINING_SEED)
    model = RTDETR(training.demo_config())
    for step, loss in enumerate(track(training.train(model, steps), "Training", steps)):
        if step % 250 == 0:
            click.echo(f"step {step}: loss {loss:.2f}")
    training.save(model, output)
    click.echo(training.average_precision(model, images=1000))


if __name__ == "__main__":
    main()
