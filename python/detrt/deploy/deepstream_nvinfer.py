"""The configuration of nvinfer, the GStreamer element that runs the engine in DeepStream."""

from enum import IntEnum

from detrt.conventions import Preprocessing
from detrt.deploy.deepstream_keys import group, read_groups
from detrt.deploy.deepstream_labels import LABELS, Labels
from detrt.detection.filters import is_pillow_filter
from detrt.detection.resizing import fitted_size
from detrt.engine.manifest import Manifest
from detrt.tensors import require_image

INFER_CONFIG, ENGINE = "config_infer_primary.txt", "deepstream.engine"

_PARSER_LIBRARY = "/opt/nvidia/deepstream/deepstream/lib/libnvds_infercustomparser.so"
"""The second `deepstream` is a link to the installed version."""
_CLASSES_GROUP, _THRESHOLD_KEY = "class-attrs-all", "pre-cluster-threshold"


class Filter(IntEnum):
    """These are the values of `scaling-filter` on the GPU."""

    NEAREST = 0
    BILINEAR = 1
    CUBIC = 2
    SUPER_SAMPLING = 3


def infer_config(manifest: Manifest, labels: Labels, threshold: float, frame_size: tuple[int, int]) -> str:
    """nvinfer gets frames of this height and width. It reads the names of files from the configuration's folder."""
    preprocessing, layout = manifest.description.preprocessing, require_image(manifest.inputs, "DeepStream")[1]
    scaling_filter = nearest_filter(preprocessing, frame_size, layout.fixed_size)
    is_super_sampled = scaling_filter is Filter.SUPER_SAMPLING
    properties = group(
        "property",
        "Do not add onnx-file. With it, nvinfer replaces an engine that does not load by one that nothing has checked.",
        ("model-engine-file", ENGINE),
        ("batch-size", manifest.batch.max),
        ("gie-unique-id", 1),
        ("network-type", 0),
        ("process-mode", 1),
        "The engine takes pixels from 0 to 255, and scales them itself. The formats are 0 RGB, 1 BGR and 2 grey.",
        ("net-scale-factor", 1),
        ("model-color-format", 2 if layout.channels == 1 else int(preprocessing.channels == "bgr")),
        ("maintain-aspect-ratio", preprocessing.resize == "pad"),
        ("symmetric-padding", False),
        "Frames are resized on the GPU, since the filters' numbers mean other filters on a Jetson's VIC.",
        ("scaling-compute-hw", 1),
        "Super-sampling only shrinks. For frames no larger than the input, set this to 1."
        if is_super_sampled
        else None,
        ("scaling-filter", scaling_filter.value),
        ("labelfile-path", LABELS),
        ("num-detected-classes", len(labels.names)),
        ("filter-out-class-ids", labels.background) if labels.background is not None else None,
        "DeepStream's own parser reads the engine's outputs. They are final, so there is no clustering.",
        ("custom-lib-path", _PARSER_LIBRARY),
        ("parse-bbox-func-name", "NvDsInferParseCustomTfSSD"),
        ("cluster-mode", 4),
    )
    return "\n".join([properties, group(_CLASSES_GROUP, (_THRESHOLD_KEY, threshold))])


def nearest_filter(preprocessing: Preprocessing, frame_size: tuple[int, int], input_size: tuple[int, int]) -> Filter:
    """Choose the filter that comes closest to the model's own resize. Both sizes are a height and a width."""
    if preprocessing.resample == "nearest":
        return Filter.NEAREST
    if not is_pillow_filter(preprocessing):
        return Filter.CUBIC if preprocessing.resample == "bicubic" else Filter.BILINEAR
    if not all(frame_size):
        return Filter.BILINEAR
    covered = fitted_size(frame_size[::-1], input_size, preprocessing)[::-1]
    shrinking = [before / after for before, after in zip(frame_size, covered, strict=True)]
    # The model's filter reads every pixel. A plain bilinear one skips some once a side shrinks by more than half.
    return Filter.SUPER_SAMPLING if min(shrinking) > 1 and max(shrinking) > 2 else Filter.BILINEAR


def read_threshold(text: str) -> float | None:
    """Return the threshold in a configuration that the user may have edited, if it has a valid one."""
    try:
        threshold = float(read_groups(text)[_CLASSES_GROUP][_THRESHOLD_KEY])
    except (KeyError, ValueError):
        return None
    return threshold if 0 <= threshold <= 1 else None
