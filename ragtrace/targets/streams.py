"""A reply that came as server-sent events, put together again."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile

from ragtrace.targets.base import TargetAnswer, TargetError
from ragtrace.targets.fields import Fields, contents_of, parse_json, value_at

_LINE_END = re.compile(r"\r\n|\r|\n")
_STARTS_AS_STREAM = re.compile(r"\s*(?:data|event|id|retry)?:")
_DONE = "[DONE]"
_MOST_EVENTS = 100_000

# Where an event may hold a piece of the answer. The first of these that any event has is used.
_PIECE_PATHS = (
    *("answer", "choices.0.delta.content", "choices.0.text", "delta.text", "delta.content", "delta"),
    *("token.text", "token", "message.content", "content", "text", "chunk", "response"),
)
_ENDS = re.compile(r"(?:(?:message|response|stream)[._-])?(?:done|end|stop|final|finish(?:ed)?|completed?)|result")
_FAILS = re.compile(r"(?:\w+[._-])?(?:error|failed|incomplete|abort(?:ed)?)")
_OF_THE_ANSWER = re.compile(r"^$|^data$|message|token|delta|chunk|text|content|answer|completion|output|response")
_BESIDE_THE_ANSWER = re.compile(r"reason|think|tool|function|context|status|source|citation|usage|\.done$")
_STOP_REASONS = ("choices.0.finish_reason", "delta.stop_reason", "finish_reason")
_CUT_BY_THE_MODEL = ("length", "max_tokens", "content_filter", "error")


def is_stream(content_type: str, text: str) -> bool:
    return content_type.lower().startswith("text/event-stream") or bool(_STARTS_AS_STREAM.match(text))


@dataclass(frozen=True, eq=False)
class _Event:
    """`name` is the event's own, or else the type that its data states. `value` is the data as JSON, if it is that."""

    name: str
    data: str
    value: object

    def at(self, path: str) -> object:
        return value_at(self.value, path) if isinstance(self.value, dict) else None

    @property
    def is_final(self) -> bool:
        return bool(_ENDS.fullmatch(self.name.lower()))

    @property
    def ends(self) -> bool:
        return self.is_final or self.data.strip() == _DONE or self.at("done") is True

    @property
    def fails(self) -> bool:
        return bool(_FAILS.fullmatch(self.name.lower()) or self.at("error"))

    @cached_property
    def stop_reason(self) -> object:
        return next(filter(None, map(self.at, _STOP_REASONS)), None)

    @property
    def may_answer(self) -> bool:
        name = self.name.lower()
        return self.is_final or bool(_OF_THE_ANSWER.search(name) and not _BESIDE_THE_ANSWER.search(name))

    @property
    def content(self) -> object:
        return self.data if self.value is None else self.value


class Stream:
    """`text` is all that came, which may stop anywhere."""

    def __init__(self, text: str, fields: Fields) -> None:
        self._fields = fields
        self._events: list[_Event] = []
        # Comments, ids and the values of repeated keys: no part of the answer, but the user was sent them.
        self._unread: list[object] = []
        name, data = "", list[str]()
        *lines, last = _LINE_END.split(text)
        for line in (*lines, last, ""):
            field, _, value = line.partition(":")
            if field == "data":
                data.append(value.removeprefix(" "))
            elif field == "event":
                name = value.strip()
            elif line:
                self._unread.append(line)
            elif name or data:
                self._add(name, "\n".join(data))
                name, data = "", []
        unclosed = takewhile(bool, reversed(lines))
        self._stops_within_an_event = bool(last) or any(not line.startswith(":") for line in unclosed)

    @property
    def has_ended(self) -> bool:
        """Whether the stream itself says that it is over."""
        return any(event.ends for event in self._events)

    @cached_property
    def parts(self) -> list[object]:
        """A field may be in an event's data, or be all the data of an event that is named after it."""
        objects = (event.value if isinstance(event.value, dict) else {} for event in self._events)
        return [{event.name: event.content} | data for event, data in zip(self._events, objects, strict=True)]

    def answer(self) -> TargetAnswer:
        """Raises TargetError unless the answer is whole."""
        if len(self._events) > _MOST_EVENTS:
            raise TargetError(f"the stream has more than {_MOST_EVENTS:,} events")
        if any(event.fails for event in self._events):
            raise TargetError("the stream reported an error", retry=True)
        if any(event.stop_reason in _CUT_BY_THE_MODEL for event in self._events):
            raise TargetError("the model's reply was cut by a limit on its length, or by a filter")
        if self._is_cut_short():
            raise TargetError("the stream was cut short", retry=True)
        answer = self._fields.answer_in_parts(self._text(), self.parts)
        return replace(answer, besides=self.contents(without=answer.text))

    def contents(self, without: str = "") -> str:
        """All that was sent. Texts at one place of successive events are also joined, as a client would show them."""
        pieces = dict(self._pieces)
        runs: dict[object, list[str]] = defaultdict(list)
        rest: list[object] = [*self._unread, *dict.fromkeys(event.name for event in self._events)]
        for event in self._events:
            is_plain = event in pieces and not isinstance(event.value, dict)
            for place, value in _leaves(pieces[event] if is_plain else event.content):
                if isinstance(value, str):
                    runs[event.name, place].append(value)
                # A piece of the answer is not searched alone: "25" may be the end of "125".
                if event not in pieces or value != pieces[event]:
                    rest.append({place[-1]: value} if place else value)
        joined = ["".join(run) for run in runs.values() if len(set(run)) > 1]
        return contents_of([self._text(), "".join(pieces.values()), joined, rest], without)

    def _add(self, name: str, data: str) -> None:
        if len(self._events) > _MOST_EVENTS:
            self._unread.append(data)
            return
        value, unread = parse_json(data)
        self._unread += unread if value is not None else ()
        stated = (value.get("type") or value.get("event")) if isinstance(value, dict) else None
        self._events.append(
            _Event(stated if name in ("", "message") and isinstance(stated, str) else name, data, value)
        )

    def _is_cut_short(self) -> bool:
        if self.has_ended or any(event.stop_reason for event in self._events):
            return False
        # The streams of model APIs always say when they end. Of others, only an unclosed event shows a cut.
        says_its_end = any(
            event.at("choices") or event.name.startswith(("content_block", "response.")) for event in self._events
        )
        return says_its_end or self._stops_within_an_event

    @cached_property
    def _pieces(self) -> list[tuple[_Event, str]]:
        mapped = self._fields.answer_path
        events = [event for event in self._events if event.data.strip() != _DONE]
        answering = [event for event in events if event.may_answer]
        for path in [mapped] if mapped else _PIECE_PATHS:
            found = ((event, event.at(path)) for event in (events if mapped else answering))
            if pieces := [(event, piece) for event, piece in found if piece and isinstance(piece, str)]:
                return pieces
        chosen = (event for event in events if event.name == mapped) if mapped else answering
        plain = [event for event in chosen if not event.is_final and not isinstance(event.value, dict)]
        are_quoted = all(isinstance(event.value, str) for event in plain)
        return [(event, str(event.value) if are_quoted else event.data) for event in plain]

    def _text(self) -> str | None:
        """The pieces joined, unless the last of them is the whole answer again."""
        if not self._pieces:
            return None
        *earlier, last = texts = [piece for _, piece in self._pieces]
        before, event = "".join(earlier), self._pieces[-1][0]
        repeats = last.strip().startswith(before.strip()) and (len(earlier) > 1 or event.ends)
        grows = len(earlier) > 1 and last != texts[0] and all(b.startswith(a) for a, b in pairwise(texts))
        return last if event.is_final or repeats or grows else before + last


def _leaves(value: object) -> Iterator[tuple[tuple[str | None, ...], object]]:
    """Each value that holds no other, with the keys that lead to it. None stands for a place in a list."""
    waiting: list[tuple[tuple[str | None, ...], object]] = [((), value)]
    while waiting:
        place, value = waiting.pop()
        if isinstance(value, dict) and value:
            waiting += (((*place, key), item) for key, item in reversed(value.items()))
            # A key that leads to more is sent too.
            yield from (((key,), None) for key, item in value.items() if isinstance(item, dict | list))
        elif isinstance(value, list) and value:
            waiting += (((*place, None), item) for item in reversed(value))
        else:
            yield place, value
