"""Video files and streams, from the decoder to the command's output."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detrt
from detrt.detection.scenes import draw_scene
from detrt.detection.video import reading
from detrt.detection.video.names import as_video
from videos import LOSSLESS, RATE, read_video, served, write_video

FRAMES = [np.asarray(draw_scene(np.random.default_rng(seed)).image.resize((240, 176))) for seed in range(20)]


@pytest.fixture(scope="module")
def detector(demo_onnx):
    with detrt.Detector(demo_onnx) as opened:
        yield opened


@pytest.fixture(scope="module")
def transport_stream(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.ts", FRAMES).read_bytes()


def pictures_of(source, channels="rgb"):
    return list(as_video(source).frames(channels))


def test_a_video_gives_the_boxes_of_its_frames_saved_as_pictures(command, demo_onnx):
    write_video("my: clip.MP4", FRAMES[:6])
    for number, (_, pixels) in enumerate(read_video("my: clip.MP4")):
        Image.fromarray(pixels).save(f"{number}.png")
    result = command("detect", demo_onnx, "my: clip.MP4", *(f"{number}.png" for number in range(6)), "--save", "out")
    frames, pictures = result.json[:6], result.json[6:]
    assert result.status == 0
    assert [(entry["frame"], entry["time"]) for entry in frames] == [(n, n / RATE) for n in range(6)]
    assert all(entry["xyxy"] for entry in pictures)
    assert [(e["xyxy"], e["confidence"]) for e in frames] == [(e["xyxy"], e["confidence"]) for e in pictures]
    assert "my: clip.MP4: 6 frames" in result.text
    for number, (time, pixels) in enumerate(saved := read_video("out/my: clip.boxes.mp4")):
        drawn, plain = (np.asarray(Image.open(name), int) for name in (f"out/{number}.boxes.jpg", f"{number}.png"))
        assert time == number / RATE
        assert np.abs(pixels - drawn).mean() < min(6, np.abs(pixels - plain).mean())
    assert len(saved) == 6


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_come_upright(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mov", FRAMES[:1], turn=(degrees, mirrored), **LOSSLESS)
    turned = np.rot90(FRAMES[0], degrees // 90)
    for channels in ("rgb", "bgr"):
        (picture,) = pictures_of(path, channels)
        assert np.array_equal(picture.source, turned[:, ::-1] if mirrored else turned)


def test_the_colours_of_hd_video_are_read_and_written_as_bt709(tmp_path):
    from detrt.detection.video.writing import VideoWriter

    writer = VideoWriter(tmp_path / "a.mp4", (33, 21))
    writer.write(Image.new("RGB", (33, 21), (20, 200, 40)), 0)
    writer.close()
    (picture,) = pictures_of(tmp_path / "a.mp4")
    assert np.abs(picture.source.astype(int) - (20, 200, 40)).max() <= 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264", "a.flv", "b.avi"])
def test_a_whole_file_gives_every_frame_and_no_error(tmp_path, name):
    path = write_video(
        tmp_path / name, FRAMES, title="caf?", preset="veryfast", bf="0" if name == "b.avi" else "3", b_strategy="0"
    )
    path.write_bytes(path.read_bytes().replace(b"caf?", b"caf\xe9"))
    pictures = pictures_of(path)
    assert [picture.frame for picture in pictures] == list(range(20))
    assert [picture.time for picture in pictures] == pytest.approx([n / RATE for n in range(20)])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_cut_file_keeps_its_frames_and_names_the_cause(command, demo_onnx, name):
    path = write_video(Path(name), FRAMES, container={"movflags": "faststart"} if name == "a.mp4" else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    result = command("detect", demo_onnx, name, "--save", ".")
    *frames, last = result.json
    assert result.status == 2
    assert 8 <= len(frames) < 20
    assert last["error"].startswith(f"{name}: the video gave {len(frames)} frames")
    assert "cut" in last["error"]
    assert len(read_video("a.boxes.mp4")) == len(frames)


@pytest.mark.parametrize(("name", "share"), [("a.mkv", 0.85), ("a.ts", 0.999)])
def test_a_cut_near_the_end_is_named(tmp_path, name, share):
    path = write_video(tmp_path / name, FRAMES)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert "cut" in pictures_of(path)[-1].error


def test_time_goes_on_where_timestamps_start_again(transport_stream, tmp_path):
    (tmp_path / "a.ts").write_bytes(transport_stream * 2)
    assert [picture.time for picture in pictures_of(tmp_path / "a.ts")[:40]] == pytest.approx(np.arange(40) / RATE)


@pytest.mark.parametrize(("name", "has_length"), [("a.ts", True), ("a.mkv", False)])
def test_a_recording_on_a_web_server_is_whole_and_not_live(tmp_path, name, has_length):
    data = write_video(tmp_path / name, FRAMES, preset="veryfast").read_bytes()
    with served(b"HTTP/1.0 200 OK\r\n" + b"Content-Length: %d\r\n" % len(data) * has_length + b"\r\n" + data) as url:
        pictures = pictures_of(url.replace("tcp", "http"))
    assert [(picture.frame, picture.is_live) for picture in pictures] == [(number, False) for number in range(20)]


def test_sources_that_cannot_be_opened_are_named_and_the_rest_are_kept(command, demo_onnx):
    Path("empty.mp4").touch()
    Path("page.mkv").write_text("<html>")
    write_video("good.mp4", FRAMES[:1])
    bad = ["empty.mp4", "page.mkv", "missing.mp4", "/dev/video99", "gopher://name:secret@127.0.0.1/a?key=secret"]
    result = command("detect", demo_onnx, *bad, "good.mp4")
    errors = {entry["image"]: entry.get("error") for entry in result.json}
    assert (result.status, errors.pop("good.mp4"), len(errors)) == (2, None, 5)
    assert all("not a readable" in error for error in errors.values())
    assert "No such file" in errors["missing.mp4"]
    assert "a URL starts with one of rtsp" in errors["gopher://127.0.0.1/a"]
    swapped = command("detect", "rtsp://name:secret@127.0.0.1/a", demo_onnx)
    assert "secret" not in json.dumps([result.json, swapped.json]) + result.text + swapped.text


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://admin:se@cr/et@camera:554/main?token=secret", "rtsp://camera:554/main"),
        (" rtsp:/admin:secret@camera/main", "rtsp://camera/main"),
        ("rtsp://camera/user=admin&password=secret&channel=1", "rtsp://camera/user=admin&password=&channel=1"),
    ],
)
def test_a_streams_name_holds_no_secret(url, name):
    assert (as_video(url).name, "cr" in repr(as_video(url))) == (name, False)


def test_streams_are_read_together_and_each_end_is_named(detector, transport_stream):
    with served(transport_stream) as first, served(transport_stream) as second:
        results = list(detector.stream([first.replace("//", "//name:secret@"), second]))
    for url in (first, second):
        *frames, last = [boxes for boxes in results if boxes.image == url]
        assert (frames[-1].frame, len(frames) + frames[-1].dropped) == (19, 20)
        assert last.error == f"{url}: the stream gave 20 frames, and its sender closed it"


def test_a_stream_that_goes_silent_ends_with_that_cause(transport_stream, monkeypatch):
    monkeypatch.setattr(reading, "TIMEOUT", 0.3)
    with served(transport_stream, stays_open=True) as url:
        *frames, last = pictures_of(url)
    assert len(frames) >= 17
    assert last.error.endswith("nothing arrived for 0.3 seconds")


@pytest.mark.parametrize("form", ["--json", "--jsonl"])
def test_results_come_while_a_stream_is_open_and_outlast_an_interrupt(demo_onnx, transport_stream, tmp_path, form):
    with served(transport_stream, stays_open=True) as url:
        words = [sys.executable, "-m", "detrt", "detect", demo_onnx, url, form, "--save", tmp_path]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            text = process.stdout.readline()
            process.send_signal(signal.SIGTERM)  # A job that a shell runs in the background ignores SIGINT.
            text += process.stdout.read()
    *frames, last = json.loads(text) if form == "--json" else map(json.loads, text.splitlines())
    assert (process.returncode, last["error"]) == (130, "interrupted")
    (video,) = tmp_path.iterdir()
    assert len(read_video(video)) >= len(frames) > 0


def test_saving_never_replaces_an_input_or_another_result(demo_onnx, tmp_path):
    sources = [write_video(tmp_path / name, FRAMES[:count]) for name, count in (("a.mp4", 2), ("a.boxes.mp4", 3))]
    results = detrt.detect(demo_onnx, [sources[0], *sources], tmp_path)
    assert [boxes.frame for boxes in results] == [0, 1, 0, 1, 0, 1, 2]
    lengths = {path.name: len(read_video(path)) for path in tmp_path.iterdir()}
    assert lengths == {"a.mp4": 2, "a.boxes.mp4": 3, "a-2.boxes.mp4": 2, "a-3.boxes.mp4": 2, "a.boxes.boxes.mp4": 3}


def test_video_without_pyav_names_the_package(command, demo_onnx, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    result = command("detect", demo_onnx, "a.mp4")
    assert (result.status, "pip install av" in result.json["error"]) == (3, True)
