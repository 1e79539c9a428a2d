"""Reading sources in threads of their own, so that a source which is slow to give a frame holds nothing back."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from detrt.detection.picture import Picture

_LONGEST_WAIT = 0.1
"""`take` returns after this many seconds, so that its caller can see whether it has been closed."""
_LONGEST_JOIN = 1.0
"""A source may block for ever, so `close` waits only this many seconds for its thread."""


@dataclass
class _Queue:
    pictures: deque[Picture] = field(default_factory=deque)
    dropped: int = 0
    has_ended: bool = False
    failure: BaseException | None = None


class Inbox:
    """Each source has a queue of `capacity` pictures. If it is full, a live one drops its oldest, and others wait."""

    def __init__(self, sources: Sequence[Iterator[Picture]], capacity: int) -> None:
        self._capacity, self._closed, self._changed = capacity, False, threading.Condition()
        self._queues = deque(_Queue() for _ in sources)
        self._threads = [
            threading.Thread(target=self._read, args=pair, name="detrt-read", daemon=True)
            for pair in zip(sources, self._queues, strict=True)
        ]
        for thread in self._threads:
            thread.start()

    def take(self, count: int, *, is_idle: bool) -> list[Picture] | None:
        """Return up to `count` of the pictures that have arrived, from each source in turn, or None after the last.

        Only a caller that `is_idle` waits for one. An exception in a source is raised once its pictures are done.
        """
        with self._changed:
            if is_idle:
                self._changed.wait_for(self._has_news, _LONGEST_WAIT)
            taken: list[Picture] = []
            while len(taken) < count and any(queue.pictures for queue in self._queues):
                queue = self._queues[0]
                self._queues.rotate(-1)
                if queue.pictures:
                    picture = queue.pictures.popleft()
                    taken.append(replace(picture, dropped=queue.dropped) if queue.dropped else picture)
            if taken or not is_idle:
                self._changed.notify_all()
                return taken
            for queue in self._queues:
                if queue.failure:
                    raise queue.failure
            return None if all(queue.has_ended for queue in self._queues) else []

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        deadline = time.monotonic() + _LONGEST_JOIN
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _has_news(self) -> bool:
        return any(queue.pictures or queue.failure for queue in self._queues) or all(q.has_ended for q in self._queues)

    def _read(self, source: Iterator[Picture], queue: _Queue) -> None:
        try:
            for picture in source:
                with self._changed:
                    if picture.is_live and len(queue.pictures) >= self._capacity:
                        queue.pictures.popleft()
                        queue.dropped += 1
                    queue.pictures.append(picture)
                    self._changed.notify_all()
                    if not picture.is_live:
                        self._changed.wait_for(lambda: self._closed or len(queue.pictures) < self._capacity)
                    if self._closed:
                        return
        except BaseException as error:  # It is raised again in the thread that takes the pictures.
            queue.failure = error
        finally:
            with self._changed:
                queue.has_ended = True
                self._changed.notify_all()
