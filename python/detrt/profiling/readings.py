"""What the sensors said while a run lasted. None stands for a sensor that is missing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Reading:
    watts: float | None = None
    rails: str | None = None
    """What the power covers."""
    gpu_mhz: float | None = None
    memory_mhz: float | None = None
    celsius: float | None = None
    throttling: tuple[str, ...] | None = None
    """Why the clocks are held down. It is empty if they are not."""


@dataclass(frozen=True)
class Sensed:
    readings: int
    watts: float | None
    rails: str | None
    joules_per_image: float | None
    gpu_mhz: float | None
    lowest_gpu_mhz: float | None
    memory_mhz: float | None
    highest_celsius: float | None
    throttling: list[str] | None


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Iterable[float | None]) -> float | None:
    return fmean(known) if (known := _known(values)) else None


def combine(readings: Sequence[Reading], images_per_second: float) -> Sensed:
    watts = _mean(reading.watts for reading in readings)
    reasons = [reading.throttling for reading in readings if reading.throttling is not None]
    return Sensed(
        len(readings),
        watts,
        next((reading.rails for reading in readings if reading.rails), None),
        None if watts is None else watts / images_per_second,
        _mean(reading.gpu_mhz for reading in readings),
        min(_known(reading.gpu_mhz for reading in readings), default=None),
        _mean(reading.memory_mhz for reading in readings),
        max(_known(reading.celsius for reading in readings), default=None),
        sorted(set[str]().union(*reasons)) if reasons else None,
    )
