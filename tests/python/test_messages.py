"""What a command prints must be safe to share, and a command that it suggests must work."""

import json
import shlex
import subprocess
import sys

import pytest

from other_exports import wide_picture


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@camera.invalid/1",
        "rtsp://camera.invalid/1?token=hunter2",
        "rtsp://camera.invalid/user=admin&password=hunter2&channel=1",
    ],
)
def test_a_url_in_the_wrong_place_does_not_show_its_password(command, url):
    for words in (["detect", url, "a.engine"], ["inspect", url], ["doctor", url], ["detect", "demo", "--batch", url]):
        result = command(*words)
        assert (result.status, "camera.invalid" in result.json["error"]) == (2, True)
        assert "hunter2" not in result.text + json.dumps(result.json)


def test_the_check_that_swap_suggests_has_the_same_conventions(command, demo_onnx):
    described = ["--scaling", "imagenet", "--no-antialias"]
    printed = command("swap", demo_onnx, "-o", "a b.onnx", "--no-slim", *described).text
    suggested = shlex.split(printed[printed.rindex("detrt parity") :].replace("\\\n", ""))
    assert sorted(suggested[4:]) == sorted(described)
    assert command(*suggested[1:], "--samples", 1).status == 0


def test_a_closed_pipe_is_not_taken_for_a_failed_check(demo_onnx, tmp_path):
    wide_picture().save(tmp_path / "a.png")
    words = [sys.executable, "-m", "detrt", "detect", demo_onnx, tmp_path / "a.png", "--jsonl"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 141
