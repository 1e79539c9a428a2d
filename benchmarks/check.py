#!/usr/bin/env python3
"""Prints how often the check catches each of many damages to trained detectors, and how often it fails sound FP16.

Each model runs once on a pool of annotated images, which gives each damage's true loss of AP. The engine's rule then
judges random draws of 32 of those images, with default settings. The FP16 graph, rounded on the CPU, stands for the
engine.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from scipy.special import expit, logit

if not __package__:
    sys.path[0] = str(Path(__file__).parents[1])

from benchmarks.damage import Damage, disturb_weights, graph_damages, output_damages
from benchmarks.pool import Pool, demo_pool, photograph_pool
from detrt import ModelOptions
from detrt.cli.options import PATH
from detrt.cli.tables import table
from detrt.detection.signatures import Detections
from detrt.parity.evidence import Evidence, ImageEvidence, Slot
from detrt.parity.gate import Gate
from detrt.parity.loss_estimate import estimate_loss
from detrt.parity.pairing import pair
from detrt.parity.plan import Round, engine_rounds
from detrt.shapes import BatchRange

COSTLY = 1.0
_DETR = ModelOptions(scores="softmax", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


@dataclass(frozen=True)
class Trial:
    kind: str
    name: str
    loss: float
    estimate: float
    failed: int
    draws: int


@dataclass(frozen=True)
class Drawing:
    """Judges random draws of a pool's images."""

    pool: Pool
    images: int
    sound: list[ImageEvidence]

    def count_failures(self, evidence: Sequence[ImageEvidence], damage: Damage, draws: int) -> int:
        """A damage that depends on the batch is judged in an engine for batches of 1 to 8, and any other at 8 alone."""
        rng, views, failures = np.random.default_rng(1), self.pool.views, 0
        rounds = engine_rounds(BatchRange(1 if damage.strikes else 8, damage.batch, 8), self.images * views)

        def in_slot(row: int, batch: int, place: int) -> ImageEvidence:
            is_struck = damage.strikes is None or damage.strikes(batch, place)
            return (evidence if is_struck else self.sound)[row]._replace(slot=Slot(row, batch, place))

        def fails(rows: list[int], batches: Round, gate: Gate) -> bool:
            seen = [in_slot(rows[n], len(batch), place) for batch in batches for place, n in enumerate(batch)]
            return bool(gate.judge_detections([Evidence.of(seen)]).excesses)

        for _ in range(draws):
            drawn = rng.choice(len(evidence) // views, self.images, replace=False)
            rows = (drawn[:, None] * views + np.arange(views)).ravel().tolist()
            gate = Gate("fp16", Evidence.of([self.pool.noise[row] for row in rows]))
            failures += any(fails(rows, batches, gate) for batches in rounds)
        return failures


def _doubled(original: Detections, rounded: Detections) -> Detections:
    """Move each detection as far again from its partner in the original."""
    pairs = pair(original, rounded)
    ours, theirs = pairs.expected_row[pairs.is_paired], pairs.actual_row[pairs.is_paired]
    boxes, scores = rounded.boxes.copy(), rounded.scores.copy()
    boxes[theirs] = 2 * rounded.boxes[theirs] - original.boxes[ours]
    logits = [logit(side.clip(1e-12, 1 - 1e-12)) for side in (rounded.scores[theirs], original.scores[ours])]
    scores[theirs] = expit(2 * logits[0] - logits[1])
    return replace(rounded, boxes=boxes, scores=scores)


def run_trials(pool: Pool, images: int, draws: int, sound_draws: int) -> Iterator[Trial]:
    sound = pool.run()
    drawing, original_ap = Drawing(pool, images, pool.compare(sound)), pool.average_precision(pool.original)

    def trial(damage: Damage, results: list[Detections], draws: int) -> Trial:
        evidence, strikes = pool.compare(results), damage.strikes or (lambda *_: True)
        struck = [strikes(damage.batch, number // pool.views % damage.batch) for number in range(len(results))]
        loss = original_ap - pool.average_precision(
            [r if s else ok for r, ok, s in zip(results, sound, struck, strict=True)]
        )
        errors = Evidence.of(
            [e if s else ok for e, ok, s in zip(evidence, drawing.sound, struck, strict=True)]
        ).detections
        estimate = estimate_loss(errors) if errors else np.nan
        draws = draws if loss >= COSTLY or damage.kind == "sound" else max(draws // 10, 1)
        return Trial(damage.kind, damage.name, loss, estimate, drawing.count_failures(evidence, damage, draws), draws)

    sound_variants = {
        "FP16": sound,
        "FP16 with its errors doubled": list(map(_doubled, pool.original, sound)),
        "FP16 with other weights, a step or two away": pool.run(disturb_weights(2.0**-10)),
    }
    for name, results in sound_variants.items():
        yield trial(Damage("sound", name), results, sound_draws)
    for damage in (*output_damages(*pool.telling_classes()), *graph_damages(pool.network)):
        yield trial(damage, list(map(damage.change, sound)) if damage.change else pool.run(damage.edit), draws)


def summary(name: str, trials: Sequence[Trial]) -> list[str]:
    sound = [f"{trial.failed} of {trial.draws}" for trial in trials if trial.kind == "sound"]
    damages = [trial for trial in trials if trial.kind != "sound"]
    caught = [trial.failed / trial.draws for trial in damages if trial.loss >= COSTLY]
    ratios = np.quantile([trial.estimate / trial.loss for trial in damages if trial.loss >= COSTLY], (0.1, 0.5, 0.9))
    counts = len(damages), len(caught), sum(share >= 0.99 for share in caught)
    return [name, *map(str, counts), f"{min(caught):.1%}", *sound, "{:.1f}, {:.1f}, {:.1f}".format(*ratios)]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(["atto", "femto", "detr", "demo"]))
@click.option(
    "--trained", type=PATH, envvar="DETRT_TRAINED", help="The trained models' folder. [default: $DETRT_TRAINED]"
)
@click.option("--detr", type=PATH, help="What benchmarks/export_detr.py wrote. [default: exported now]")
@click.option("--photographs", default="coco128", show_default=True, help="The pool's folder, inside --trained.")
@click.option("--images", default=32, show_default=True, help="The images of each draw.")
@click.option("--draws", default=100, show_default=True, help="For each costly damage. Others get a tenth.")
@click.option("--sound-draws", default=500, show_default=True, help="For each sound variant.")
def main(
    models: tuple[str, ...],
    trained: Path | None,
    detr: Path | None,
    photographs: str,
    images: int,
    draws: int,
    sound_draws: int,
) -> None:
    models = models or ("atto", "femto", "detr", "demo")
    if trained is None and set(models) != {"demo"}:
        raise click.UsageError("give --trained, or set DETRT_TRAINED: docs/architecture.md says what it holds")
    rows = [
        [
            "Model",
            "Damages",
            "Costly",
            "Caught in 99%",
            "Least caught",
            "FP16 fails",
            "Doubled",
            "Other weights",
            "Estimate / loss",
        ]
    ]
    for name in models:
        if trained is None or name == "demo":
            pool = demo_pool()
        elif name == "detr":
            pool = photograph_pool(detr or _export_detr(), _DETR, trained / photographs)
        else:
            pool = photograph_pool(trained / f"deimv2_hgnetv2_{name}_coco.onnx", ModelOptions(), trained / photographs)
        click.echo(f"\n{name}\n{'Kind':<11}{'Damage':<48}{'AP lost':>8}{'Estimate':>10}{'Failed':>8}")
        trials = []
        for trial in run_trials(pool, images, draws, sound_draws):
            numbers = f"{trial.loss:>8.2f}{trial.estimate:>10.2f}{trial.failed / trial.draws:>8.1%}"
            click.echo(f"{trial.kind:<11}{trial.name:<48}{numbers}")
            trials.append(trial)
        rows.append(summary(name, trials))
    click.echo("\n" + "\n".join(table(rows)))


def _export_detr() -> Path:
    from benchmarks import export_detr

    path = Path(click.get_current_context().with_resource(TemporaryDirectory()), "detr.onnx")
    export_detr.main([str(path)], standalone_mode=False)
    return path


if __name__ == "__main__":
    main()
