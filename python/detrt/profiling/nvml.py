"""A GPU's sensors, from NVML."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any

import pynvml

from detrt.profiling.readings import Reading

_THROTTLING = {
    pynvml.nvmlClocksThrottleReasonSwPowerCap: "power limit",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "temperature",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "temperature",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "power brake",
}


def _ask(question: Callable[..., Any], *arguments: object) -> Any:
    try:
        return question(*arguments)
    except pynvml.NVMLError:
        return None


def throttling(mask: int) -> tuple[str, ...]:
    """Idling and clocks that the user set do not count."""
    return tuple(dict.fromkeys(reason for bit, reason in _THROTTLING.items() if mask & bit))


def _milliwatts(gpu: object) -> int | None:
    """Since Ampere the usual figure is a mean over the last second, which lags a short run."""
    fields = _ask(pynvml.nvmlDeviceGetFieldValues, gpu, [pynvml.NVML_FI_DEV_POWER_INSTANT])
    if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS:
        return fields[0].value.uiVal
    return _ask(pynvml.nvmlDeviceGetPowerUsage, gpu)


def _read(gpu: object) -> Reading:
    milliwatts, mask = _milliwatts(gpu), _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu)
    return Reading(
        None if milliwatts is None else milliwatts / 1000,
        None if milliwatts is None else "the card",
        _ask(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_SM),
        _ask(pynvml.nvmlDeviceGetClockInfo, gpu, pynvml.NVML_CLOCK_MEM),
        _ask(pynvml.nvmlDeviceGetTemperature, gpu, pynvml.NVML_TEMPERATURE_GPU),
        None if mask is None else throttling(mask),
    )


@contextmanager
def _opened(pci_bus_id: str) -> Iterator[object]:
    """None without the library or that GPU."""
    _ask(pynvml.nvmlInit)
    try:
        yield _ask(pynvml.nvmlDeviceGetHandleByPciBusId, pci_bus_id)
    finally:
        _ask(pynvml.nvmlShutdown)


def power_mode(pci_bus_id: str) -> str | None:
    with _opened(pci_bus_id) as gpu:
        milliwatts = None if gpu is None else _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, gpu)
    return f"a limit of {milliwatts / 1000:g} W" if milliwatts else None


@contextmanager
def sampling(pci_bus_id: str, seconds_apart: float) -> Iterator[list[Reading]]:
    """The list fills while the block runs."""
    readings: list[Reading] = []
    stop = Event()
    with _opened(pci_bus_id) as gpu:

        def read() -> None:
            while gpu is not None and not stop.wait(seconds_apart):
                readings.append(_read(gpu))

        reader = Thread(target=read, daemon=True)
        reader.start()
        try:
            yield readings
        finally:
            stop.set()
            reader.join()
