"""A session as the backend of a detection pipeline."""

from collections.abc import Mapping
from typing import Any

from detrt.detection.backend import Backend
from detrt.engine.gpu_arrays import GpuArrays
from detrt.engine.session import Session
from detrt.shapes import BatchRange
from detrt.tensors import TensorSpec


def session_backend(session: Session[Any], where: str, inputs: Mapping[str, TensorSpec], batch: BatchRange) -> Backend:
    """Closing the backend closes the session."""
    return Backend(where, inputs, batch, session.allocate, session.run, session.close, GpuArrays(session))
