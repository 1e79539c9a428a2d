"""A profile's charts, as SVG. They hold detrt's own words alone."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from detrt.profiling.results import Profile, Run

_WIDTH = 7.5
_STYLE = {"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def _axes(height: float) -> Axes:
    return Figure((_WIDTH, height), layout="constrained").subplots()


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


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


def charts(profile: Profile) -> list[str]:
    with rc_context(_STYLE):  # type: ignore[arg-type]
        drawn = [_latency(profile.runs)]
        drawn += [_throughput(profile.runs)] if len({run.batch for run in profile.runs}) > 1 else []
        drawn += [_stages(profile)] if profile.groups else []
        return [_svg(axes) for axes in drawn]
