"""The guides' commands, in their order, with a copy of the demo as the user's model."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.scenes import annotated_scenes
from detrt.cli.main import cli
from detrt.detection.images import read_image
from detrt.model.transformers_folder import DEMO
from tests.python.videos import write_video

GUIDES = sorted((Path(__file__).parents[2] / "docs/guides").glob("*.md"))


def commands_of(guide):
    """List the arguments of each detrt command, but for those that would connect to a camera."""
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", guide.read_text(), re.M | re.S)).replace("\\\n", "")
    lines = re.findall(r"^detrt (.*)", blocks, re.M)
    return [shlex.split(line) for line in lines if not (line.startswith("detect") and "://" in line)]


def shortened(arguments):
    """Make it quicker: small frames, two images, no rewrites, brief timing, and INT8's first trial."""
    arguments = [word.replace("720x1280", "180x320").replace("1080x1920", "180x320") for word in arguments]
    arguments += ["--max-loss", "50"] if "int8" in arguments else []
    arguments += ["--no-slim"] if arguments[0] in ("build", "swap", "deepstream") else []
    if arguments[0] == "profile":
        return [*arguments, "--warm-up", "0", "--duration", "0.001"]
    return [*arguments, "--samples", "2"] if "--images" in arguments and arguments[0] != "eval" else arguments


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_every_command_succeeds(guide, engines_on_the_cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO, "my-model")
    Path("photos").mkdir()
    annotated_scenes(Path("photos"), 26).rename("photos.json")
    write_video("clip.mp4", [np.asarray(read_image(Path("photos/0.png")).resize((320, 180)))] * 2)
    commands = commands_of(guide)
    assert len(commands) >= 4
    for arguments in commands:
        assert not cli.main(shortened(arguments), "detrt", standalone_mode=False), arguments
