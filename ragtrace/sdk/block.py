"""What requests, steps and remote calls have in common: they end once, and never raise into the host."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from opentelemetry.context import Context, attach, create_key, get_current
from opentelemetry.trace import INVALID_SPAN, Span, get_current_span, set_span_in_context

from ragtrace.sdk.ledger import Ledger
from ragtrace.sdk.notices import Notice

_SCOPE = create_key("ragtrace.scope")
# With OpenTelemetry's key for the current span at hand, a context is copied once and not twice.
(_SPAN,) = set_span_in_context(INVALID_SPAN, Context({_SCOPE: None})).keys() - {_SCOPE}


class Scope:
    """Makes a span current for a `with` block, also when the block is suspended in a generator.

    OpenTelemetry's `detach` does not suit that: it logs an error if the block ends in another thread or task, and if
    the garbage collector ends it, it replaces the context of whichever request happens to be running.
    """

    __slots__ = ("buried", "ledger", "previous")

    def __init__(self, ledger: Ledger, previous: Context) -> None:
        self.ledger = ledger
        self.previous = previous
        self.buried = False

    def leave(self) -> None:
        top: Any = get_current().get(_SCOPE)
        # Steps of the same request that a suspended generator left open are left with it.
        while top is not self:
            if top is None or top.ledger is not self.ledger:
                # Another request's block is on top. When that one leaves, it must not come back to this one.
                self.buried = True
                return
            top = top.previous.get(_SCOPE)
        context = self.previous
        below: Any = context.get(_SCOPE)
        while below is not None and below.buried:
            context = below.previous
            below = context.get(_SCOPE)
        attach(context)


def context_with(ledger: Ledger, span: Span) -> Context:
    """The current context, with this span of this request on top."""
    previous = get_current()
    return Context({**previous, _SPAN: span, _SCOPE: Scope(ledger, previous)})


def current_ledger() -> Ledger | None:
    scope = get_current().get(_SCOPE)
    return scope.ledger if isinstance(scope, Scope) else None


def parent_context(ledger: Ledger) -> Context:
    """The current one if it belongs to this request. In a pool's thread, say, it is empty, or another request's."""
    context = get_current()
    scope: Any = context.get(_SCOPE)
    if scope is not None and scope.ledger is ledger:
        span = context.get(_SPAN)
        if span is ledger.span or get_current_span(context).get_span_context().trace_id == ledger.trace_id:
            return context
    return set_span_in_context(ledger.span, context)


class Block:
    """Begins when it is made. Ends with its `with` block, or with `end()`."""

    _span: Span | None = None
    _scope: Scope | None = None
    # True until a subclass has something to end, so that a call with wrong arguments leaves nothing to clean up.
    _ended = True

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._ended = False

    def end(self, error: BaseException | None = None) -> None:
        """For code that cannot use `with`. Only the kind of `error` is recorded: a failure or a cancellation."""
        if not self._ended:
            self._ended = True
            self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _is_over(self) -> bool:
        return self._ended

    def __enter__(self) -> Self:
        if self._span is not None and self._scope is None:
            previous = get_current()
            self._scope = Scope(self._ledger, previous)
            attach(Context({**previous, _SPAN: self._span, _SCOPE: self._scope}))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.leave()
        if not self._ended:
            self._ended = True
            self._finish(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __del__(self) -> None:
        if not self._ended:
            self._ledger.mark_incomplete(Notice.NEVER_ENDED)
            self.end()


B = TypeVar("B", bound=Block)
P = ParamSpec("P")


def records(method: Callable[Concatenate[B, P], None]) -> Callable[Concatenate[B, P], None]:
    """For a method that notes evidence. If it fails or comes too late, the evidence is missing and the host goes on."""

    @wraps(method)
    def guarded(self: B, /, *args: P.args, **kwargs: P.kwargs) -> None:
        ledger = self._ledger
        if not ledger.recording:
            return
        try:
            method(self, *args, **kwargs)
        except Exception:
            ledger.mark_incomplete(Notice.INTERNAL)
        if self._is_over():
            ledger.mark_incomplete(Notice.LATE)

    return guarded


def as_flag(ledger: Ledger, value: object) -> bool | None:
    """None, and missing evidence, for what has no truth value, such as an array."""
    try:
        return bool(value)
    except Exception:
        ledger.mark_incomplete(Notice.BAD_FLAG)
        return None
