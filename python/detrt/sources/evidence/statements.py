"""What other tools state about their exports: in the file's metadata, or in files that they write beside it."""

import ast
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel, BeforeValidator, PositiveFloat, ValidationError

from detrt.conventions import SCALINGS, Conventions, Resample
from detrt.detection.class_names import names_in
from detrt.detection.feeding import SCALE_FACTOR
from detrt.detection.signatures import FAMILIES, family_of
from detrt.detection.transformers_settings import CONFIG, PROCESSOR, read_folder_settings
from detrt.errors import InputError, first_line
from detrt.files import read_settings
from detrt.graph.network import Network
from detrt.sources.evidence.picture_shape import PictureSizes, least_distorting_size

_RFDETR_KEY = "rfdetr_inference"
_PADDLE_FILE, _MMDEPLOY_FILE = "infer_cfg.yml", "pipeline.json"
_OPENCV_FILTERS = ("nearest", "bilinear", "bicubic", "box", "lanczos")
"""These are in the order of OpenCV's numbers for them."""
_LOWER_CASE = BeforeValidator(lambda text: text.lower() if isinstance(text, str) else text)


class Statement(NamedTuple):
    conventions: Conventions
    """A convention that is not stated has no origin."""
    size: tuple[int, int] | None = None
    """This is the height and width for an input that leaves them free."""


class _Rfdetr(BaseModel, allow_inf_nan=False):
    schema_version: Literal[1]
    means: list[float]
    stds: list[PositiveFloat]
    pixel_scale: PositiveFloat = 1 / 255
    channel_order: Annotated[Literal["rgb", "bgr"], _LOWER_CASE] = "rgb"
    resize_interpolation: Annotated[Resample, _LOWER_CASE] = "bilinear"
    resize_antialias: bool = False
    class_names: list[str] = []
    class_id_to_name: dict[str, str] = {}


def read_statement(network: Network, path: Path, pictures: PictureSizes) -> Statement:
    """Return what the best source that is there says. `path` is the network's file, and `pictures` are the user's."""
    if stored := network.conventions:
        return Statement(stored if stored.origins else _with_origins(stored))
    if _RFDETR_KEY in network.metadata:
        return Statement(_rfdetr(network.metadata[_RFDETR_KEY]))
    if "names" in network.metadata and (statement := _ultralytics(network.metadata)):
        return statement
    return (
        _paddle(network, path)
        or _mmdeploy(network, path)
        or _transformers(network, path, pictures)
        or Statement(Conventions())
    )


def _with_origins(stored: Conventions) -> Conventions:
    """0.1.0 stored no origins. For an ONNX file it stored the family's signature, which was only a guess."""
    if stored.signature not in FAMILIES.values():
        return stored.with_origin("metadata")
    stored = stored.with_origin("family default").with_origin("metadata", ["class_names"])
    if stored.signature and stored.signature.logits:
        return stored
    return stored.with_values("unknown", signature=None)


def _three(values: list[float]) -> tuple[float, ...]:
    """A grey model has one value."""
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise ValueError(f"{values} is not one number, or one for each colour")
    return tuple(values * 3)[:3]


def _normalization(mean: list[float], std: list[float], order: slice = slice(None)) -> dict[str, Any]:
    if not min(_three(std)) > 0:
        raise ValueError(f"the standard deviations {std} are not all above zero")
    return {"mean": _three(mean)[order], "std": _three(std)[order]}


def _rfdetr(text: str) -> Conventions:
    try:
        stated = _Rfdetr.model_validate_json(text)
        order = slice(None, None, -1 if stated.channel_order == "bgr" else 1)
        return Conventions().with_values(
            "metadata",
            resize="stretch",
            resample=stated.resize_interpolation,
            antialias=stated.resize_antialias,
            channels=stated.channel_order,
            scale=stated.pixel_scale,
            **_normalization(stated.means, stated.stds, order),
            scores="sigmoid",
            class_names=names_in(stated.class_id_to_name or stated.class_names) or None,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
        raise InputError(f"the file's {_RFDETR_KEY} metadata is damaged or too new ({cause})") from error
    except ValueError as error:
        raise InputError(f"the file's {_RFDETR_KEY} metadata cannot be used: {error}") from error


def _ultralytics(metadata: Mapping[str, str]) -> Statement | None:
    """Its values are Python literals. Other tools may use the same keys for other things."""
    try:
        names = names_in(ast.literal_eval(metadata["names"]))
        height, width = map(int, ast.literal_eval(metadata.get("imgsz", "0, 0")))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None
    conventions = Conventions().with_values("metadata", class_names=names, class_count=len(names))
    return Statement(conventions, (height, width) if height else None)


def _paddle(network: Network, path: Path) -> Statement | None:
    """PaddleDetection writes this file with its own model. paddle2onnx's result is usually put in the same folder."""
    if SCALE_FACTOR not in network.inputs or not (file := path.with_name(_PADDLE_FILE)).is_file():
        return None
    try:
        stated = yaml.safe_load(read_settings(file))
        steps: dict[str, Any] = {step["type"]: step for step in stated["Preprocess"]}
        resize, normalize = steps["Resize"], steps.get("NormalizeImage", {"is_scale": False, "norm_type": "none"})
        scaling = dict(SCALINGS["0-1" if normalize.get("is_scale", True) else "0-255"])
        if normalize.get("norm_type", "mean_std") == "mean_std":
            scaling |= _normalization(list(map(float, normalize["mean"])), list(map(float, normalize["std"])))
        height, width = map(int, resize["target_size"])
        conventions = Conventions().with_values(
            "configuration",
            resize="pad" if resize["keep_ratio"] else "stretch",
            resample=_OPENCV_FILTERS[resize.get("interp", 1)],
            antialias=False,
            class_names=names_in(stated["label_list"]),
            **scaling,
        )
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{file} does not hold PaddleDetection's settings ({first_line(error)})") from error
    return Statement(conventions, (height, width))


def _mmdeploy(network: Network, path: Path) -> Statement | None:
    """mmdeploy writes this file under `--dump-info`. Its mean and deviation are for pixels up to 255."""
    if "dets" not in network.declared_outputs or not (file := path.with_name(_MMDEPLOY_FILE)).is_file():
        return None
    try:
        steps = {step["type"]: step for step in json.loads(read_settings(file))["pipeline"]["tasks"][0]["transforms"]}
        normalize, is_rgb = steps["Normalize"], steps["Normalize"].get("to_rgb", True)
        order = slice(None, None, 1 if is_rgb else -1)
        mean, std = ([round(value / 255, 6) for value in normalize[name]] for name in ("mean", "std"))
        scaling = _normalization(mean, std, order)
        resize = "pad" if steps["Resize"]["keep_ratio"] else "stretch"
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{file} does not hold mmdeploy's pre-processing ({first_line(error)})") from error
    channels = "rgb" if is_rgb else "bgr"
    return Statement(
        Conventions().with_values("configuration", resize=resize, channels=channels, scale=1 / 255, **scaling)
    )


def _transformers(network: Network, path: Path, pictures: PictureSizes) -> Statement | None:
    """Its files are beside the model, or one folder up where the hub's repositories keep models in `onnx/`."""
    family = family_of(network.declared_outputs)
    if family not in ("transformers", "detrt") and "pixel_values" not in network.inputs:
        return None
    own = path.absolute().parent
    for folder in (own, own.parent) if own.name == "onnx" else (own,):
        if (folder / PROCESSOR).is_file() or (
            (folder / CONFIG).is_file() and '"model_type"' in read_settings(folder / CONFIG)
        ):
            conventions, size, _, pads_under_a_mask = read_folder_settings(folder)
            if pads_under_a_mask and "pixel_mask" not in network.inputs and conventions.preprocessing.resize == "pad":
                if edges := conventions.preprocessing.edges:
                    size = least_distorting_size(edges, pictures)
                # Without its mask, padding moves DETR's boxes by as much as a twentieth of the image.
                conventions = conventions.with_values("family default", resize="stretch", edges=None)
            logits = network.declared_outputs.get("logits") or network.declared_outputs.get("pred_logits")
            widths = {logits.shape[-1] if logits and logits.shape else None, conventions.class_count} - {None}
            # Files with another number of classes are another model's.
            return Statement(conventions, size) if len(widths) < 2 else None
    return None
