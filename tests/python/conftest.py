import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def native_build():
    """The folder in which CMake built the libraries."""
    return Path(os.environ.get("DETRT_NATIVE_BUILD", ROOT / "build" / "native"))
