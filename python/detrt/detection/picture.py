"""One image or frame on its way to the model."""

from dataclasses import dataclass

from detrt.detection.images import Source
from detrt.device_array import DeviceArray


@dataclass(frozen=True)
class Picture:
    name: str
    source: Source | DeviceArray | None
    """An array's channels read as RGB. This is None where there is only an error to pass on."""
    frame: int | None = None
    time: float | None = None
    error: str | None = None
    is_live: bool = False
    """Whether it may be dropped if newer ones arrive before the model takes it."""
    dropped: int = 0
    """This many earlier pictures of its source were dropped."""
