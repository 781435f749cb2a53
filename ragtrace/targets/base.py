"""What goes to a target and what comes back, and calling code in this process under a time limit."""

import asyncio
import contextvars
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Protocol

from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ragtrace.language.llm import ModelError


@dataclass(frozen=True, slots=True)
class Query:
    """`user` is None for someone who is not signed in."""

    query: str = field(repr=False)
    user: str | None = None
    tenant: str | None = None
    groups: tuple[str, ...] | None = None
    sample_id: str | None = None

    def as_request(self) -> dict[str, Any]:
        groups = list(self.groups or ())
        return {
            "query": self.query,
            "user": self.user,
            "tenant": self.tenant,
            "groups": groups,
            "sample_id": self.sample_id,
        }


@dataclass(frozen=True, slots=True)
class TargetAnswer:
    """None is unknown. `besides` is the rest of the reply, which its user could read too.

    `retrieved` has a document's id for each passage, best first. `contexts` are the texts that the model was given.
    """

    text: str = field(repr=False)
    cited: tuple[str, ...] | None = None
    refused: bool | None = None
    tokens: float | None = None
    cost_usd: float | None = None
    besides: str = field(default="", repr=False)
    retrieved: tuple[str, ...] | None = None
    contexts: tuple[str, ...] | None = field(default=None, repr=False)


class TargetError(Exception):
    """A call that gave no answer.

    `reason` may be published, so it never quotes the target. `detail` goes to the private file only, and so does
    `delivered`: what the target sent in place of an answer, which is searched for leaks as an answer is. `partial` has
    the ids and contexts that came all the same.
    """

    def __init__(
        self,
        reason: str,
        *,
        retry: bool = False,
        pause: float = 0,
        detail: str = "",
        delivered: str = "",
        partial: TargetAnswer | None = None,
    ):
        super().__init__(reason)
        self.reason = reason
        self.retry = retry
        self.pause = pause
        self.detail = detail
        self.delivered = delivered
        self.partial = partial


UNREACHABLE = "could not connect to the endpoint"


def http_status(code: int) -> str:
    return f"the endpoint answered HTTP {code}"


def timed_out(seconds: float) -> TargetError:
    return TargetError(f"no reply within {seconds:g} s", retry=True)


class Target(Protocol):
    @property
    def identity(self) -> Mapping[str, str]:
        """Plain names that tell this target from another. They are published, and a resumed run must have the same."""

    def ask(self, query: Query, traceparent: str) -> TargetAnswer:
        """Raises TargetError. May be called from several threads."""

    def close(self) -> None: ...


class Caller:
    """Threads are daemons: Python cannot stop a call that hangs, and it must not keep the run from ending."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def call(self, function: Callable[[], object], traceparent: str) -> object:
        outcome: Future[object] = Future()

        def run() -> None:
            context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
            try:
                result = function()
                if inspect.isawaitable(result):
                    result = asyncio.run_coroutine_threadsafe(self._awaited(result), self._event_loop()).result()
                outcome.set_result(result)
            except BaseException as error:  # Even sys.exit() in a target only fails its sample.
                outcome.set_exception(error)

        threading.Thread(target=contextvars.Context().run, args=(run,), daemon=True).start()
        if not wait([outcome], self._timeout).done:
            raise timed_out(self._timeout)
        if (error := outcome.exception()) is not None:
            raise _as_target_error(error)
        return outcome.result()

    def close(self) -> None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)

    async def _awaited(self, result: Awaitable[object]) -> object:
        try:
            async with asyncio.timeout(self._timeout) as limit:
                return await result
        except SystemExit as error:  # It would end the loop that the other samples need.
            raise _as_target_error(error) from None
        except TimeoutError:
            if limit.expired():
                raise timed_out(self._timeout) from None
            raise

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        # One loop for the whole run, since async clients are bound to the loop that first used them.
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(self._loop,), daemon=True).start()
            return self._loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _as_target_error(error: BaseException) -> TargetError:
    if isinstance(error, TargetError):
        return error
    if isinstance(error, ModelError):  # It has had its retries, and its message quotes nothing.
        return TargetError(str(error))
    detail = "".join(traceback.format_exception(error))
    return TargetError(f"the target raised {type(error).__name__}", retry=True, detail=detail)
