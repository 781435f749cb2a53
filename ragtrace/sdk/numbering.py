"""Numbers the requests of one process, so that the gate can tell which never arrived."""

import os
from collections.abc import Callable
from secrets import token_hex
from threading import RLock
from time import time_ns
from typing import Generic, TypeVar

from ragtrace.contract import attributes as names
from ragtrace.sdk.config import AttributeValues

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Gives each process its own value. It goes by the process id, since a server that forks in C runs no hook."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def __call__(self) -> T:
        return self._values.get(os.getpid()) or self._values.setdefault(os.getpid(), self._make())

    def existing(self) -> T | None:
        return self._values.get(os.getpid())


class ProcessNumbering:
    """A request gets its number when it ends. Numbered at its start, a long stream would look lost."""

    def __init__(self) -> None:
        self.id = token_hex(8)
        self.ended = 0
        self.sampled = False  # whether a sampler has dropped a request
        self._running = 0
        self._last_end_us = 0
        # Re-entrant, because the garbage collector may end an abandoned request at any point.
        self._lock = RLock()

    def begin(self) -> None:
        with self._lock:
            self._running += 1

    def end(self) -> AttributeValues:
        """The attributes for the span of a request that has ended."""
        with self._lock:
            self.ended = number = self.ended + 1
            # It may have begun before a fork.
            self._running -= self._running > 0
            previous, self._last_end_us = self._last_end_us, time_ns() // 1000
        return self._attributes(number, previous)

    def checkpoint(self, closing: bool) -> AttributeValues:
        """Takes no lock: a signal may have stopped the thread that holds it."""
        number, last_end_us, running = self.ended, self._last_end_us, self._running
        if closing and running:
            # What still runs is left in a dead process.
            number, last_end_us = number + running, 0
        state = names.CHECKPOINT_CLOSED if closing else names.CHECKPOINT_OPEN
        return self._attributes(number, last_end_us) | {names.CHECKPOINT: state}

    def _attributes(self, number: int, previous_end_us: int) -> AttributeValues:
        attributes: AttributeValues = {names.SEQUENCE_ID: self.id, names.SEQUENCE_NUMBER: number}
        if previous_end_us:
            attributes[names.SEQUENCE_PREVIOUS_END] = previous_end_us
        if self.sampled:
            attributes[names.SEQUENCE_SAMPLED] = True
        return attributes
