"""A profile's charts, as SVG. They hold detrt's own words alone."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detrt.profiling.results import Profile, Run, beside_runs

_WIDTH = 10
_STYLE = {"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def _axes(height: float) -> Axes:
    return Figure((_WIDTH, height), layout="constrained").subplots()


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _frame_rates(profile: Profile) -> Axes:
    pairs = beside_runs(profile.frame_rates, profile.runs)
    axes, rows = _axes(1.0 + 0.42 * len(pairs)), np.arange(len(pairs))
    streamed = [rate.frames_per_second for rate, _ in pairs.values()]
    alone = [timing.images_per_second for _, timing in pairs.values()]
    for values, offset, colour, label in (
        (streamed, -0.2, "C0", "from host frame to boxes"),
        (alone, 0.2, "0.75", "the engine alone, with its copies"),
    ):
        axes.bar_label(axes.barh(rows + offset, values, 0.4, color=colour, label=label), fmt="%.1f", padding=3)
    axes.set_yticks(rows, list(pairs))
    axes.set(xlabel="Frames a second", ylim=(len(pairs) - 0.4, -0.6))
    axes.margins(x=0.1)
    axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


def _latency(runs: Sequence[Run]) -> Axes:
    axes, titles = _axes(1.1 + 0.28 * len(runs)), [run.title() for run in runs]
    left = np.zeros(len(runs))
    for part, label in (("upload", "upload"), ("gpu", "GPU"), ("download", "download")):
        medians = [getattr(run.timing, part).median for run in runs]
        axes.barh(titles, medians, left=left, label=label)
        left = left + medians
    axes.plot([run.timing.latency.p99 for run in runs], titles, "k|", markersize=12, label="p99 of the whole")
    axes.plot([run.timing.host.median for run in runs], titles, "k.", label="host")
    axes.set(xlabel="Median milliseconds", xlim=(0, None), ylim=(len(runs) - 0.5, -0.5))
    axes.legend(ncols=5, loc="lower center", bbox_to_anchor=(0.5, 1))
    return axes


def _throughput(runs: Sequence[Run]) -> Axes:
    axes = _axes(2.8)
    for graph, label in ((True, "CUDA graph"), (False, "no graph")):
        if own := [run for run in runs if run.cuda_graph == graph]:
            axes.plot([str(run.batch) for run in own], [run.timing.images_per_second for run in own], "o-", label=label)
    axes.set(xlabel="Batch", ylabel="Images a second", ylim=(0, 1.1 * max(r.timing.images_per_second for r in runs)))
    axes.legend()
    return axes


def _stages(profile: Profile) -> Axes:
    axes, groups = _axes(0.8 + 0.28 * len(profile.groups)), profile.groups
    bars = axes.barh([group.name for group in groups], [group.milliseconds for group in groups])
    axes.bar_label(bars, [f"{group.share:.0%}" for group in groups], padding=3)
    axes.set(xlabel=f"Milliseconds at batch {profile.layers_batch}")
    axes.invert_yaxis()
    return axes


def frame_charts(profile: Profile) -> dict[str, str]:
    """Return the chart of the frame rates by its title, if there are any."""
    with rc_context(_STYLE):  # type: ignore[arg-type]
        return {"Frames a second at each batch": _svg(_frame_rates(profile))} if profile.frame_rates else {}


def engine_charts(profile: Profile) -> dict[str, str]:
    """Return the charts of the engine alone by their titles."""
    with rc_context(_STYLE):  # type: ignore[arg-type]
        drawn = {"The engine's latency, and its parts": _latency(profile.runs)}
        if len({run.batch for run in profile.runs}) > 1:
            drawn["The engine's throughput, with and without a CUDA graph"] = _throughput(profile.runs)
        if profile.groups:
            drawn["GPU time of each stage"] = _stages(profile)
        return {title: _svg(axes) for title, axes in drawn.items()}
