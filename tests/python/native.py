"""The libraries that CMake built for the tests."""

import pytest


def built_library(folder, name):
    if not (folder / name).exists():
        pytest.skip(f"needs {folder / name}: build it with -DDETRT_BUILD_TESTS=ON")
    return folder / name
