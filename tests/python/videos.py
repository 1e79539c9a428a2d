"""Video files for the tests, and a server that sends one over loopback."""

import socket
import threading
from contextlib import contextmanager, suppress

import av
import numpy as np

RATE = 10
LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "crf": "0"}


def write_video(path, frames, codec="libx264", pix_fmt="yuv420p", turn=None, container=None, title=None, **options):
    """`turn` is the rotation in degrees, counterclockwise, and whether to mirror, for the display matrix."""
    with av.open(f"file:{path}", "w", container_options=container) as output:
        output.metadata.update({"title": title} if title else {})
        stream = output.add_stream(codec, RATE, {"preset": "ultrafast", "g": "5"} | options)
        stream.codec_context.height, stream.codec_context.width, _ = np.shape(frames[0])
        stream.codec_context.pix_fmt = pix_fmt
        if turn:
            stream.set_display_rotation(*turn)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        output.mux(stream.encode(None))
    return path


def read_video(path):
    """Return each frame's time and its pixels, as they are stored."""
    with av.open(f"file:{path}") as video:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in video.decode(video=0)]


@contextmanager
def served(data, *, stays_open=False):
    """Yield the URL of a port that sends the data to its first client."""
    done = threading.Event()

    def send():
        with suppress(OSError), server.accept()[0] as client:
            client.sendall(data)
            if not stays_open:
                client.shutdown(socket.SHUT_WR)
            done.wait()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send, daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        finally:
            done.set()
