"""`detrt profile`."""

import os
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from detrt.engine import loading, manifest
from detrt.engine.loading import Loadable
from detrt.engine.manifest import Manifest
from detrt.errors import InputError, out_of_memory_is_named
from detrt.files import readable, staged
from detrt.options import ProfileOptions, TimingOptions, validated
from detrt.profiling.frame_rate import FrameRate, host_limit_warnings
from detrt.profiling.inputs import Footage, make_footage, sample_inputs, sweep
from detrt.profiling.layers import Stage, groups_of, mean_layers, source_nodes, with_resizing
from detrt.profiling.readings import combine
from detrt.profiling.results import Memory, Profile, Run, beside_runs, run_warnings
from detrt.profiling.sensors import find_sensors
from detrt.profiling.statistics import Trace, timing_of
from detrt.progress import Progress, silent
from detrt.requirements import require_packages
from detrt.tensors import Arrays

if TYPE_CHECKING:
    from detrt.engine.execution import EngineWork
    from detrt.engine.session import Session

_LAYER_INFERENCES = 50


@out_of_memory_is_named
def profile(
    engine: str | os.PathLike[str],
    html: str | os.PathLike[str] | None = None,
    options: ProfileOptions | None = None,
    progress: Progress = silent,
) -> Profile:
    """Time an engine at each batch, from host frame to boxes and by itself, and then layer by layer.

    `html` is a page to write.
    """
    options, path = validated(options, ProfileOptions), Path(engine)
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} is not an engine: make one with detrt build")
    stored = manifest.load(path)
    batches = sorted(set(options.batches or sweep(stored.batch)))
    for batch in batches:
        loading.check_batch(path, stored, batch)
    if html is not None:
        require_packages("the HTML page", {"matplotlib": "matplotlib", "jinja2": "jinja2"})
    inputs = [path, manifest.path_beside(path), *manifest.kept_files(path)]
    with nullcontext() if html is None else staged([Path(html)], inputs) as folder:
        result = _measure(loading.prepare(path, stored, options.engine, progress), stored, batches, options, progress)
        if html is not None and folder is not None:
            from detrt.profiling.page import render

            (folder / Path(html).name).write_text(render(result), encoding="utf-8")
    return result


def _measure(
    engine: Loadable, stored: Manifest, batches: list[int], options: ProfileOptions, progress: Progress
) -> Profile:
    from detrt.engine import cuda
    from detrt.profiling.timing import Timer

    progress(f"Loading {engine.path}")
    runs, warnings = [], []
    graph_file = manifest.kept_files(engine.path)[0]
    if not graph_file.exists():
        warnings.append("Only the attention's layers are told apart, since its .swapped.onnx is missing")
    known = _stages(graph_file) if graph_file.exists() else {}
    conventions = stored.conventions()
    footage = make_footage(conventions, options.images, options.frame_size, options.bgr)
    with cuda.on_gpu():
        sensors, free = find_sensors(cuda.pci_bus_id()), cuda.free_memory()
    with closing(engine.open(batches[-1])) as session:
        timer, largest = Timer(session), session.allocate(batches[-1])
        sample_inputs(largest, stored.inputs, conventions, options.images)
        feeds = {batch: {name: array[:batch] for name, array in largest.items()} for batch in batches}
        for batch in batches:
            for session.graphs in (True, False):
                progress(f"Timing batch {batch} {'with' if session.graphs else 'without'} a CUDA graph")
                timer.warm_up(feeds[batch], options.timing.warm_up / 1000)
                if session.graphs and session.graph_refusal:
                    continue
                with sensors.sampling() as readings:
                    timing = timing_of(timer.run(feeds[batch], options.timing.duration, Trace()), batch)
                runs.append(Run(batch, session.graphs, timing, combine(readings, timing.images_per_second)))
        with cuda.on_gpu():
            taken = max(0, free - cuda.free_memory())
        memory = Memory(engine.path.stat().st_size, session.work.activation_bytes, session.buffer_bytes, taken)
        if session.graph_refusal:
            warnings.append(f"The engine cannot be captured in a CUDA graph: {session.graph_refusal}")

        try:
            rates, no_frame_rate = [_frame_rate(session, footage, n, options.timing, progress) for n in batches], None
        except InputError as error:
            rates, no_frame_rate = [], str(error)

        progress("Timing each layer")
        layers_batch = stored.batch.opt if stored.batch.opt in batches else batches[0]
        reports = _layer_reports(session, feeds[layers_batch])
        nodes = source_nodes(session.work.layer_descriptions())

    layers = mean_layers(reports, _LAYER_INFERENCES, nodes, known)
    layers = with_resizing(layers) if conventions.frames and known else layers
    host_limits = host_limit_warnings(beside_runs(rates, runs), footage.frames, conventions.frames)
    return Profile(
        frames_per_second=max((rate.frames_per_second for rate in rates), default=None),
        frames=footage.frames,
        frame_rates=rates,
        no_frame_rate=no_frame_rate,
        engine=readable(engine.path),
        runtime=str(engine.runtime),
        precision=stored.precision,
        attention=stored.attention.path,
        sensors=sensors.source,
        power_mode=sensors.power_mode,
        memory=memory,
        runs=runs,
        layers_batch=layers_batch,
        groups=groups_of(layers),
        layers=layers,
        warnings=[*host_limits, *warnings, *run_warnings(runs)],
    )


def _frame_rate(
    session: "Session[EngineWork]", footage: Footage, batch: int, options: TimingOptions, progress: Progress
) -> FrameRate:
    from detrt.profiling.frame_timing import FrameTimer

    progress(f"Timing batch {batch} from frames to boxes")
    session.graphs = True
    with closing(FrameTimer(session, footage, batch)) as timer:
        timer.warm_up(options.warm_up / 1000)
        timer.run(options.duration)
        return timer.result()


def _stages(graph_file: Path) -> dict[str, Stage]:
    """This reads the graph with onnx, which the rest of profiling does without. It never runs the graph."""
    from detrt.graph.compile import read_network
    from detrt.profiling.stages import stages

    network = read_network(graph_file).network
    return stages(network.graph, takes_frames=bool(network.conventions and network.conventions.frames))


def _layer_reports(session: "Session[EngineWork]", feeds: Arrays) -> list[tuple[str, float]]:
    """This comes last, since a context that has had a profiler keeps timing its layers."""
    reports: list[tuple[str, float]] = []
    session.graphs = False
    session.work.report_layers(lambda name, milliseconds: reports.append((name, milliseconds)))
    session.run(feeds)
    reports.clear()
    for _ in range(_LAYER_INFERENCES):
        session.run(feeds)
    return reports
