"""`detrt compare`."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import gettempdir

from detrt.errors import MachineError, out_of_memory_is_named
from detrt.files import scratch_folder
from detrt.files.full_disk import writing
from detrt.input_shapes import batch_range
from detrt.options import CompareOptions, float_precision, validated
from detrt.parity.budget import loss_budget
from detrt.profiling.comparison import CompareResult, contender_warnings, side_by_side
from detrt.profiling.contender_engines import ContenderEngines
from detrt.profiling.contenders import contending_networks
from detrt.profiling.inputs import make_footage
from detrt.progress import Progress, silent
from detrt.sources.names import Model
from detrt.sources.original import open_original
from detrt.system.machine import find_gpu
from detrt.system.tensorrt_install import choose_runtime


@out_of_memory_is_named
def compare(model: Model, options: CompareOptions | None = None, progress: Progress = silent) -> CompareResult:
    """Build an engine for each way to run the attention, check each, and time them in turns. No file is kept."""
    options = validated(options, CompareOptions)
    original = open_original(model, options.model, options.shapes, progress, options.check.images)
    inputs, batch = original.inputs, batch_range(original.inputs, {}, options.shapes, {})
    if find_gpu() is None or (runtime := choose_runtime()).gpu is None:
        raise MachineError(
            "comparing engines needs a GPU and a TensorRT that supports it: detrt doctor says what lacks"
        )
    split = None
    if options.precision == "int8":
        original, split = original.ready_to_calibrate(options.check, progress)
    original = original.with_measured_scaling(options.check.images, progress, is_needed=bool(options.check.annotations))
    footage = make_footage(original.conventions, options.check.images, options.frame_size, options.bgr)
    stock = original.network()
    standard = original.standard(options.check, progress, split)
    budget = loss_budget(stock, standard, split, options.check) if split else None
    networks = contending_networks(stock, standard.reference.samples, runtime, options, progress, budget)
    from detrt.profiling.contest import time_frames_in_turns, time_in_turns  # Late, since it needs CUDA's bindings.

    engines = ContenderEngines(runtime, inputs, batch, options.tensorrt_root, progress)
    with writing(temporary := Path(gettempdir())), scratch_folder(temporary) as folder, ExitStack() as resources:
        engines.build(networks, standard, folder)
        sessions, samples = engines.open(resources), standard.reference.samples.for_inputs(inputs)
        feeds = samples.feeds(samples.batches(batch.opt)[0])
        timings = time_in_turns(sessions, feeds, batch.opt, options.timing, progress)
        frame_rates = time_frames_in_turns(sessions, footage, batch.opt, options.timing, progress)
    contenders = side_by_side(engines.failures, engines.checks, timings, frame_rates)
    warnings = list(contender_warnings(contenders, footage.frames, original.conventions.frames))
    warnings += [
        f"{name} ran without a CUDA graph: {s.graph_refusal}" for name, s in sessions.items() if s.graph_refusal
    ]
    return CompareResult(
        frames_per_second={path.name: path.frame_rate.frames_per_second for path in contenders if path.frame_rate},
        frames=footage.frames,
        model=original.name,
        runtime=str(runtime),
        precision="int8" if stock.precision == "int8" else float_precision(options.precision),
        batch=batch.opt,
        contenders=contenders,
        warnings=warnings,
        quantization=engines.quantization,
    )
