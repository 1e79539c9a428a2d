"""The configuration of deepstream-app, which decodes the sources, runs nvinfer and draws the boxes."""

import math
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detrt.deploy.deepstream_keys import group, read_groups
from detrt.deploy.deepstream_nvinfer import INFER_CONFIG
from detrt.deploy.deepstream_sources import Source

APP_CONFIG = "deepstream_app.txt"

_FULL_HD = (1080, 1920)
_CAMERA_SIZE = (480, 640)
"""deepstream-app takes only a camera's uncompressed modes, and most USB cameras have this one at 30 frames a second."""


class AppSettings(NamedTuple):
    """These are the values in the configuration that the engine and nvinfer's configuration depend on."""

    source_count: int
    frame_size: tuple[int, int]
    """Every source is scaled to this height and width before nvinfer gets it."""
    keeps_aspect: bool


def app_config(sources: Sequence[Source], size: tuple[int, int] | None, *, keeps_aspect: bool, display: bool) -> str:
    """`size` is the sources' height and width, if the user has said."""
    height, width = size or (_CAMERA_SIZE if all(source.kind == "camera" for source in sources) else _FULL_HD)
    is_live, columns = any(source.is_live for source in sources), math.ceil(math.sqrt(len(sources)))
    groups = [
        group("application", ("enable-perf-measurement", True), ("perf-measurement-interval-sec", 5)),
        *(_source_group(f"source{n}", source, size or _CAMERA_SIZE) for n, source in enumerate(sources)),
        group(
            "streammux",
            ("batch-size", len(sources)),
            ("live-source", is_live),
            ("batched-push-timeout", 40_000),
            "Every source is scaled to this size, and the boxes are in its pixels.",
            ("width", width),
            ("height", height),
            ("enable-padding", keeps_aspect),
        ),
        group("primary-gie", ("enable", True), ("gie-unique-id", 1), ("config-file", INFER_CONFIG)),
        group(
            "tiled-display",
            ("enable", True),
            ("rows", math.ceil(len(sources) / columns)),
            ("columns", columns),
            ("width", 1280),
            ("height", 720),
        ),
        group(
            "osd",
            ("enable", True),
            ("border-width", 2),
            ("font", "Serif"),
            ("text-size", 12),
            ("text-color", "1;1;1;1"),
            ("text-bg-color", "0;0;0;1"),
        ),
        group("sink0", "This drops the frames, and needs no display.", ("enable", True), ("type", 1), ("sync", False)),
        group("sink1", "This is a window.", ("enable", display), ("type", 2), ("sync", not is_live)),
        group(
            "sink2",
            "This records H.264 in an MP4 file.",
            ("enable", False),
            ("type", 3),
            ("container", 1),
            ("codec", 1),
            "On a GPU without a video encoder, set this to 1.",
            ("enc-type", 0),
            ("bitrate", 4_000_000),
            ("output-file", "boxes.mp4"),
        ),
    ]
    return "\n".join(groups)


def _source_group(name: str, source: Source, camera_size: tuple[int, int]) -> str:
    """The type 3 of NVIDIA's samples is never used, because it takes the URI for a printf format."""
    entries: list[tuple[str, object] | str]
    if source.kind == "camera":
        entries = [
            ("type", 1),
            ("camera-v4l2-dev-node", source.address),
            "The camera must have this mode uncompressed. `v4l2-ctl --list-formats-ext` lists its modes.",
            ("camera-width", camera_size[1]),
            ("camera-height", camera_size[0]),
            ("camera-fps-n", 30),
            ("camera-fps-d", 1),
        ]
    elif source.kind == "rtsp":
        entries = [("type", 4), ("uri", source.address), ("rtsp-reconnect-interval-sec", 10)]
    else:
        entries = [("type", 2), ("uri", source.address)]
    return group(name, ("enable", True), *entries)


def read_settings(text: str) -> AppSettings:
    """Read a configuration that the user may have edited. A value that is missing or is no number gets a default."""
    groups = read_groups(text)

    def number(name: str, key: str, default: int = 0) -> int:
        value = groups.get(name, {}).get(key, "")
        return int(value) if re.fullmatch("[0-9]{1,9}", value) else default

    enabled = [name for name in groups if re.fullmatch("source[0-9]+", name) and number(name, "enable")]
    count = sum(number(name, "num-sources", 1) if number(name, "type") == 3 else 1 for name in enabled)
    listed = [uri for uri in groups.get("source-list", {}).get("list", "").split(";") if uri]
    size = number("streammux", "height"), number("streammux", "width")
    return AppSettings(len(listed) or count, size, groups.get("streammux", {}).get("enable-padding") in ("1", "true"))


def start_command(folder: Path, library: Path | None, source_count: int) -> str:
    """LD_PRELOAD splits its value at spaces and colons, so the library is named from inside the folder."""
    words = [f"LD_PRELOAD=./{library.name}"] if library else []
    words += ["deepstream-app", "-c", APP_CONFIG]
    words += ["--tiledtext"] if source_count > 1 else []  # Without it, a view of several sources shows no labels.
    return f"cd {shlex.quote(str(folder.absolute()))} && {shlex.join(words)}"
