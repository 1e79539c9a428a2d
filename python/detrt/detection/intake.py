"""From whatever a user passes to detect in, to pictures in the order and at the pace at which they come."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain, count, groupby, islice
from pathlib import Path
from typing import Any, Protocol, get_args

import numpy as np
from PIL import Image

from detrt.conventions import ChannelOrder
from detrt.detection.channel_order import bgr_as_rgb
from detrt.detection.counting import spread
from detrt.detection.images import Source, find_images
from detrt.detection.inbox import Inbox
from detrt.detection.picture import Picture
from detrt.detection.video.names import Video, as_video
from detrt.device_array import DeviceArray, is_gpu_array
from detrt.errors import InputError


class DLPackArray(Protocol):
    def __dlpack_device__(self) -> Any: ...


class CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


Item = Source | DLPackArray | CudaArray
Images = Item | Iterable["Images"]

_MOST_FRAMES_APART = 10
_LEAST_CAPACITY = 2
"""Two frames may arrive together from a source that the engine keeps up with."""


@dataclass(frozen=True)
class Reading:
    """How one call reads its images."""

    channels: ChannelOrder = "rgb"
    """This is the order of the colours in arrays."""
    is_live: bool = False
    """Whether an iterator's frames may be dropped."""
    fills_batches: bool = False
    """Whether an iterator is read in the caller's thread, which then waits for full batches."""

    def __post_init__(self) -> None:
        if self.channels not in get_args(ChannelOrder):
            raise InputError(f"channels must be 'rgb' or 'bgr', not {self.channels!r}")


class Supply(Protocol):
    def take(self, count: int, *, is_idle: bool) -> list[Picture] | None:
        """Return up to `count` pictures, or None if there will be no more."""


@dataclass(frozen=True)
class _AtHand:
    """These pictures are taken in the caller's thread, which waits for a full batch."""

    pictures: Iterator[Picture]

    def take(self, count: int, *, is_idle: bool) -> list[Picture] | None:
        return list(islice(self.pictures, count)) or None


def list_sources(images: Images) -> Iterator[Item]:
    """Yield single sources: a folder's files, the rows of an array with four axes, and the items of an iterable."""
    if isinstance(images, str | os.PathLike):
        yield from find_images(Path(images)) if os.path.isdir(images) else [images]  # noqa: PTH112 (Path raises on long names)
    elif isinstance(images, np.ndarray):
        yield from images if images.ndim == 4 else [images]
    elif isinstance(images, Image.Image) or is_gpu_array(images):
        yield images  # type: ignore[misc]
    elif hasattr(images, "__dlpack__"):
        yield from list_sources(np.from_dlpack(images))  # type: ignore[call-overload]
    elif _is_collection(images):
        yield from chain.from_iterable(map(list_sources, images))  # type: ignore[arg-type]
    else:
        raise InputError(f"an image is a path, a Pillow image or an array, and not {type(images).__name__}")


def count_pictures(sources: Iterable[Item]) -> int | None:
    """Return about how many pictures they have, or None if some have no end or do not say."""
    counts = [video.count_frames() if (video := as_video(source)) else 1 for source in sources]
    return None if None in counts else sum(filter(None, counts))


def example_images(sources: Sequence[Item], most: int) -> list[Source]:
    """Take images from all over the list, and frames from the start of its video files. Nothing live is opened."""
    chosen, images = spread(sources, most), list[Source]()
    for source in chosen:
        if (video := as_video(source)) is None:
            images += [source] if isinstance(source, str | os.PathLike | Image.Image | np.ndarray) else []
        elif video.is_file:
            share = most // len(chosen)
            step = min(_MOST_FRAMES_APART, max(1, (video.count_frames() or 0) // share))
            frames = islice(video.frames(), 0, share * step, step)
            images += [frame.source for frame in frames if isinstance(frame.source, np.ndarray)]
    return images


def _is_collection(images: object) -> bool:
    return isinstance(images, Iterable) and not isinstance(images, str | bytes) and not hasattr(images, "shape")


def _may_block(images: object) -> bool:
    """Tell whether going through it may mean waiting for a frame that has yet to be taken."""
    return any(map(_may_block, images)) if isinstance(images, list | tuple) else _is_collection(images)


@dataclass(frozen=True)
class Intake:
    """It serves one call of a detector."""

    batch: int
    view_gpu_array: Callable[[object], DeviceArray]
    """This is called in the thread that got the array, since libraries keep a current stream for each thread."""
    video_channels: ChannelOrder
    """Videos are decoded into this order, which the model takes with the least work."""
    reading: Reading
    _numbers: Iterator[int] = field(default_factory=count)

    def supplies(self, images: Images) -> Generator[Supply, None, None]:
        """Yield the supplies to empty, one after another."""
        if self.reading.fills_batches or not _may_block(images):
            yield from self._listed(images)
            return
        sources = list_sources(images)
        first = list(islice(sources, 1))
        if not self.reading.is_live and any(map(is_gpu_array, first)):
            # Each is done before the next is asked for, so its producer may then write over it.
            yield from (_AtHand(self._pictures([source])) for source in chain(first, sources))
        else:
            yield from self._in_threads([self._pictures(chain(first, sources), self.reading.is_live)])

    def _listed(self, images: Images) -> Iterator[Supply]:
        """Cameras and streams have no end, so they come last and all at once."""
        endless: dict[str, Iterator[Picture]] = {}
        for video, sources in groupby(list_sources(images), as_video):
            if video is None:
                yield _AtHand(self._pictures(sources))
            elif video.is_file:
                yield from self._in_threads([self._pictures(list(sources))])
            else:
                # Two streams may differ only in the part of the URL that their names leave out.
                names = chain([video.name], (f"{video.name} ({number})" for number in count(2)))
                name = next(name for name in names if name not in endless)
                endless[name] = self._frames(replace(video, name=name))
        if endless:
            yield from self._in_threads(list(endless.values()))

    def _in_threads(self, sources: list[Iterator[Picture]]) -> Iterator[Supply]:
        with closing(Inbox(sources, max(self.batch, _LEAST_CAPACITY))) as inbox:
            yield inbox

    def _frames(self, video: Video) -> Iterator[Picture]:
        return video.frames(self.video_channels)

    def _pictures(self, sources: Iterable[Item], is_live: bool = False) -> Iterator[Picture]:
        for source in sources:
            if video := as_video(source):
                yield from self._frames(video)
                continue
            for image in self._images_of(source):
                name = f"image {next(self._numbers)}"
                yield Picture(
                    os.fspath(image) if isinstance(image, str | os.PathLike) else name, image, is_live=is_live
                )

    def _images_of(self, source: Item) -> list[Source | DeviceArray]:
        is_bgr = self.reading.channels == "bgr"
        if isinstance(source, np.ndarray):
            return [bgr_as_rgb(source) if is_bgr else source]
        if isinstance(source, str | os.PathLike | Image.Image):
            return [source]
        array = self.view_gpu_array(source)
        if is_bgr and len(array.shape) > 2 and array.shape[-1] in (3, 4):
            array = replace(array, shape=(*array.shape[:-1], 3)).with_last_axis_reversed()
        return [array[row] for row in range(array.shape[0])] if len(array.shape) == 4 else [array]
