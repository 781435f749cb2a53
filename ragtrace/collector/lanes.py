"""Threads for work that may take long or never end. Nobody waits for them, not even at shutdown."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

T = TypeVar("T")

# Work that takes longer than this counts as slow: its caller goes on, and the work behind it gets another thread.
_PATIENCE_SECONDS = 0.25
# Each piece that is finished earns this much more patience, so that a long queue of quick work is waited for.
_QUICK_SECONDS = 0.002


class Lane(Generic[T]):
    """Works through a queue in one thread, and adds threads only to get past slow work. For one calling thread.

    A ThreadPoolExecutor would keep the process from exiting until its work has ended.
    """

    def __init__(self, name: str, most_threads: int) -> None:
        self._name = name
        self._most_threads = most_threads
        self._queue: deque[tuple[Future[T], Callable[[], T]]] = deque()
        self._threads = 0
        self._moved_at = 0.0
        self._lock = threading.Lock()

    @property
    def has_room(self) -> bool:
        """Whether all work so far has begun. Callers hold back the rest, since what is queued takes memory."""
        return not self._queue

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._queue.append((future, work))
        self.keep_moving()
        return future

    def keep_moving(self) -> None:
        """Call it now and then."""
        with self._lock:
            is_stuck = not self._threads or time.monotonic() - self._moved_at > _PATIENCE_SECONDS
            if self._queue and is_stuck and self._threads < self._most_threads:
                threading.Thread(target=self._work, name=f"ragtrace-{self._name}", daemon=True).start()
                self._threads += 1
                self._moved_at = time.monotonic()

    def wait_briefly(self, futures: Sequence[Future[T]]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for future in futures:
            if not future.done() and wait([future], max(0, deadline - time.monotonic())).not_done:
                return
            deadline += _QUICK_SECONDS

    def close(self) -> None:
        with self._lock:
            self._queue.clear()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                future, work = self._queue.popleft()
                self._moved_at = time.monotonic()
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
