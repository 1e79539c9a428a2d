import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import detrt
from detrt.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[2]
SLOW_FILES = ("trained", "parity", "families", "check_outputs", "check_loss", "conventions", "build", "int8")
SLOW_FILES += ("polygraphy", "compiled_kernels", "manual", "folders", "swap", "nothing_to_swap", "outputs", "machine")


def pytest_collection_modifyitems(items):
    """Run the slow files first, so that no worker is left with one at the end while the others are idle."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOW_FILES)


@pytest.fixture(scope="session")
def native_build():
    """The folder in which CMake built the libraries."""
    return Path(os.environ.get("DETRT_NATIVE_BUILD", ROOT / "build" / "native"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def small_model():
    from models import transformers_model

    return transformers_model()


@pytest.fixture(scope="session")
def small_folder(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    small_model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": {"height": 96, "width": 128}}')
    return folder


@pytest.fixture(scope="session")
def demo_onnx(tmp_path_factory):
    return detrt.export("demo", tmp_path_factory.mktemp("demo") / "demo.onnx").output


@pytest.fixture(scope="session")
def demo_swapped(demo_onnx):
    return detrt.swap(demo_onnx, demo_onnx.with_name("swapped.onnx")).output


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a detrt command with --json in an empty folder, and gives its status and document."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, json=json.loads(printed.out), text=printed.err)

    return run
