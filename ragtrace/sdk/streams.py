"""Passes a host's stream through with its request kept open, and ends those that a server dropped.

Starlette leaves an abandoned stream in a reference cycle. A quiet process never collects that, and one that exits
does so only after the tracer provider has shut down. While the process runs, a slow reader cannot be told from one
that has left, so the garbage collector is asked, which ends only what nobody can read any more.
"""

import atexit
import gc
import time
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from threading import Thread
from typing import Any, Generic, Self, TypeVar
from weakref import ref

from opentelemetry.context import Context, attach, get_current
from opentelemetry.trace import Span

from ragtrace.sdk.block import context_with
from ragtrace.sdk.ledger import Ledger, outcome_of
from ragtrace.sdk.notices import Notice

_ROUND_SECONDS = 2.0
# After a collection comes a rest this many times as long, which bounds its share of the host's time.
_REST_FACTOR = 100

T = TypeVar("T")
_OnPiece = Callable[[Any], None] | None
_OnClose = Callable[[BaseException | None], None]


_streams: dict[int, "ref[_Stream[Any]]"] = {}
# The ids of those that the thread looks after. The others end at exit, unless the host collects them first.
_swept: set[int] = set()
_thread: Thread | None = None


def _follow(stream: "_Stream[Any]", background_gc: bool) -> None:
    global _thread
    _streams[id(stream)] = ref(stream)
    if not background_gc:
        return
    _swept.add(id(stream))
    # A thread does not outlive a fork.
    if _thread is None or not _thread.is_alive():
        _thread = Thread(target=_keep_sweeping, name="ragtrace-sweeper", daemon=True)
        with suppress(RuntimeError):
            _thread.start()


def _forget(stream: "_Stream[Any]") -> None:
    _streams.pop(id(stream), None)
    _swept.discard(id(stream))


def sweep_at_exit() -> None:
    """Call this once a tracer provider exists. Exit handlers run last first, so the provider still exports."""
    atexit.unregister(_end_all)
    atexit.register(_end_all)


def _end_all() -> None:
    gc.collect()
    for stream in _open_streams():
        stream._settle(GeneratorExit())


def _keep_sweeping() -> None:
    while True:
        time.sleep(_ROUND_SECONDS)
        if _count_round() and gc.isenabled():
            start = time.thread_time()
            gc.collect()
            time.sleep(_REST_FACTOR * (time.thread_time() - start))


def _count_round() -> bool:
    """Whether a stream has been idle for 2, 4, 8... rounds: one that is still held is asked about ever more rarely."""
    due = False
    for stream in _open_streams():
        if id(stream) in _swept and (rounds := stream._idle_rounds) is not None:
            stream._idle_rounds = rounds = rounds + 1
            due = due or (rounds > 1 and rounds.bit_count() == 1)
    return due


def _open_streams() -> "list[_Stream[Any]]":
    return [stream for reference in _streams.copy().values() if (stream := reference()) is not None]


class _Stream(Generic[T]):
    """A class, because a generator that was never started runs no `finally`."""

    def __init__(self, source: Any, ledger: Ledger, span: Span | None, on_piece: _OnPiece, on_close: _OnClose) -> None:
        self._source = source
        self._iterator: Any = None
        self._ledger = ledger
        self._on_piece = on_piece
        self._on_close = [on_close]
        # The source runs in a context of its own, which follows it between threads and never reaches the consumer.
        self._context = context_with(ledger, span or ledger.span)
        # For how many rounds nobody has asked for a piece. None while a piece is being made.
        self._idle_rounds: int | None = 0
        if ledger.recording:
            _follow(self, ledger.config.background_gc)

    def _resume(self) -> Context:
        self._idle_rounds = None
        outer = get_current()
        attach(self._context)
        return outer

    def _suspend(self, outer: Context) -> None:
        self._idle_rounds = 0
        self._context = get_current()
        attach(outer)

    def _passed(self, piece: T) -> T:
        if not self._on_close:
            self._ledger.mark_incomplete(Notice.LATE)
        elif self._on_piece is not None:
            self._on_piece(piece)
        return piece

    def _settle(self, error: BaseException | None) -> None:
        try:
            on_close = self._on_close.pop()
        except IndexError:
            return
        _forget(self)
        # While the request's block runs, it may still recover, and its own end decides.
        if self._ledger.block_ended and self._ledger.outcome == "ok":
            self._ledger.outcome = outcome_of(error)
        on_close(error)

    def _closers(self, name: str) -> list[Callable[[], Any]]:
        owners = (self._source,) if self._iterator is self._source else (self._iterator, self._source)
        return [getattr(owner, name) for owner in owners if hasattr(owner, name)]

    def __del__(self) -> None:
        self._settle(GeneratorExit())


class SyncStream(_Stream[T]):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        outer = self._resume()
        try:
            if self._iterator is None:
                self._iterator = iter(self._source)
            piece = next(self._iterator)
        except BaseException as error:
            self._settle(None if isinstance(error, StopIteration) else error)
            raise
        finally:
            self._suspend(outer)
        return self._passed(piece)

    def close(self) -> None:
        outer = self._resume()
        try:
            for close in self._closers("close"):
                close()
        finally:
            self._suspend(outer)
            self._settle(GeneratorExit())


class AsyncStream(_Stream[T]):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        outer = self._resume()
        try:
            if self._iterator is None:
                self._iterator = aiter(self._source)
            piece = await anext(self._iterator)
        except GeneratorExit as error:
            # The garbage collector is closing a task that nobody awaits, in some other task's context.
            self._settle(error)
            raise
        except BaseException as error:
            self._suspend(outer)
            self._settle(None if isinstance(error, StopAsyncIteration) else error)
            raise
        self._suspend(outer)
        return self._passed(piece)

    async def aclose(self) -> None:
        outer = self._resume()
        try:
            for close in self._closers("aclose"):
                await close()
        finally:
            self._suspend(outer)
            self._settle(GeneratorExit())


class _EitherStream(SyncStream[T], AsyncStream[T]):
    """For a source that can be read both ways, as LiteLLM's can."""


def watch(source: Any, ledger: Ledger, span: Span | None, on_piece: _OnPiece, on_close: _OnClose) -> Any:
    """`on_close` is called once: when the stream is used up, fails, is closed or is dropped."""
    kind: type[_Stream[Any]] = SyncStream
    if isinstance(source, AsyncIterable):
        kind = _EitherStream if isinstance(source, Iterable) else AsyncStream
    return kind(source, ledger, span, on_piece, on_close)
