"""What a span of any framework means: a model call has a prompt and an answer, and a tool's result is a retrieval."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ragtrace.contract.attributes import STAGE_RERANK, STAGE_RETRIEVAL
from ragtrace.traces.conventions import calls
from ragtrace.traces.conventions.shapes import ASSISTANT, USER, Shaped, Shapes, is_id_field, is_structure
from ragtrace.traces.conventions.sides import Sides, sides_of, words_of
from ragtrace.traces.conventions.steps import CUT_DOCUMENTS, DROPPED, ForeignStep
from ragtrace.traces.span import STATUS_ERROR, Attributes, Span

_SEARCHES = (calls.RETRIEVER, calls.RERANKER, calls.VECTOR_STORE)
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
# A whole result, or the part of one that is its text.
_RESULT_WORDS = frozenset({"output", "result", "value", "content", "text", "completion", "response", "document"})
_LONGEST_ECHO, _MOST_ARGUMENTS, _LONGEST_ENDING = 20_000, 50, 20
_ECHO = re.compile(r"(?:\b(?:for|about|matching|query|term|question)|:) $", re.IGNORECASE)


@dataclass
class SpanReading:
    """In clear. `texts` has what could be read of the span's `query`, `result`, `prompt` and `answer`."""

    step: ForeignStep | None
    call: str = ""
    is_by_shape: bool = False
    is_cut: bool = False
    is_query_cut: bool = False
    texts: dict[str, set[str]] = field(default_factory=dict)
    whole_texts: set[str] = field(default_factory=set)  # those of the result that may each be a listed chunk
    chunks: set[tuple[str, str]] = field(default_factory=set)  # a chunk's id, and its document's
    prompt_docs: set[str] = field(default_factory=set)
    id_field: str | None = None


def read_span(span: Span, step: ForeignStep | None, doc_id_field: str, is_listed: Callable[[str], bool]) -> SpanReading:
    """`step` is what a convention made of it."""
    known = calls.recognise(span)
    is_entry = not span.parent_id or span.is_entry
    if not (known or step or is_entry):
        return SpanReading(None)
    call = known.call if known else ""
    if step:
        call = calls.RERANKER if step.stage == STAGE_RERANK else calls.RETRIEVER
    elif call and calls.delivers_nothing(span):
        return SpanReading(None)
    reading, sides = SpanReading(step, call or (calls.CHAIN if known else "")), sides_of(span)
    shapes = Shapes(doc_id_field, is_listed)
    texts: dict[str, set[str]] = {}
    if is_entry and call != calls.MODEL:
        texts["query"] = set(shapes.spoken(sides.input, USER))
        reading.is_query_cut, shapes.is_cut = shapes.is_cut, False
    if call == calls.MODEL:
        # What a prompt builder returns is still the prompt.
        prompt, answer = (sides.input | sides.output, {}) if calls.builds_prompt(span) else sides
        texts |= _exchange(prompt, answer, shapes)
        reading.prompt_docs = {each.doc for each in shapes.documents(prompt) if each.doc}
    elif call and call != calls.AGENT:
        texts["result"] = _read_result(span, reading, sides, shapes)
    else:
        # Whether it is the outermost, whose output the user gets, shows only in the whole trace.
        texts["answer"] = set(shapes.spoken(sides.output, ASSISTANT))
        reading.chunks = _chunks(shapes.documents(sides.output)) if known else set()
    reading.texts = {name: found for name, found in texts.items() if found}
    reading.is_cut = bool(reading.texts) and (shapes.is_cut or span.dropped_attributes > 0)
    return reading


def _read_result(span: Span, reading: SpanReading, sides: Sides, shapes: Shapes) -> set[str]:
    call = reading.call
    # What counts of a reranker is what it was shown.
    result = sides.input | sides.output if call == calls.RERANKER else sides.output
    found = shapes.documents(result, ids_suffice=call in _SEARCHES)
    arguments = {text for _, text in shapes.texts(sides.input) if len(text) < _LONGEST_ECHO}
    if call == calls.TOOL:
        # A tool that saves or sends a text often returns it, under an id of its own.
        found = [it for it in found if it.text not in arguments or shapes.listed_keys({"id": it.doc})]
    leaves = list(shapes.texts(result))
    # Where a convention says what the id is, a guess only goes into the remedy.
    reading.chunks = _chunks(found, with_guesses=reading.step is None)
    reading.whole_texts = {each.text for each in found if each.text}
    plain = [] if found else [text for key, text in leaves if not _RESULT_WORDS.isdisjoint(words_of(key))]
    if call == calls.RERANKER:
        texts = {*reading.whole_texts, *(text for key, text in leaves if "query" not in words_of(key))}
    else:
        texts = {_without_echo(text, arguments) for _, text in leaves} | reading.whole_texts
        plain = [text for text in plain if text not in arguments or call == calls.RETRIEVER]
    reading.whole_texts.update(plain, *map(_PARAGRAPH_BREAK.split, plain))

    step = reading.step
    if step is None or (step.docs is None and not step.faults and found):
        reading.is_by_shape = step is None
        reading.step = _step_by_shape(span, call, found, plain, shapes, result)
    else:
        reading.id_field = next(
            (key for it in step.without_field for key in shapes.listed_keys(it) if is_id_field(key)), None
        )
    has_text = reading.whole_texts or any(not is_structure(key) for key, _ in leaves)
    return texts if has_text else set()


def _step_by_shape(
    span: Span, call: str, found: list[Shaped], plain: list[str], shapes: Shapes, result: Attributes
) -> ForeignStep | None:
    """A tool that returns no document is no step. A retriever is one even so, and must show what it returned."""
    step = ForeignStep(STAGE_RERANK if call == calls.RERANKER else STAGE_RETRIEVAL, "")
    if call == calls.RETRIEVER:
        named = [text for text in plain if shapes.listed_keys({"id": text})]
        found = [*found, *(Shaped(text, None, "") if text in named else Shaped(None, None, text) for text in plain)]
        step.passages = [each.text for each in found if not each.doc]
        if not found and not shapes.has_empty_list(result) and span.status != STATUS_ERROR:
            return step
    step.docs = [each.doc for each in found if each.doc]
    if not step.docs and call != calls.RETRIEVER:
        return None
    step.faults = {
        fault for fault, is_so in ((CUT_DOCUMENTS, shapes.is_cut), (DROPPED, span.dropped_attributes)) if is_so
    }
    return step


def _exchange(prompt: Attributes, answer: Attributes, shapes: Shapes) -> dict[str, set[str]]:
    """Some record the reply among the prompt's messages too, and some replies repeat their instructions."""
    sent, returned = list(shapes.texts(prompt)), list(shapes.texts(answer))
    times_sent = Counter(text for _, text in sent)
    returned = [(key, text) for key, text in returned if not (key == "instructions" and text in times_sent)]
    repeated = {text for key, text in returned if text in times_sent and not is_structure(key)}
    if repeated:
        as_reply = Counter(shapes.spoken(prompt, ASSISTANT, is_theirs=False))
        sent = [(key, text) for key, text in sent if text not in repeated or times_sent[text] > as_reply[text]]
    return {"prompt": _readable(sent), "answer": _readable(returned)}


def _readable(leaves: list[tuple[str, str]]) -> set[str]:
    return {text for _, text in leaves} if any(not is_structure(key) for key, _ in leaves) else set()


def _chunks(found: list[Shaped], with_guesses: bool = False) -> set[tuple[str, str]]:
    sure = (each for each in found if with_guesses or not each.is_guessed)
    return {(each.own_id, each.doc) for each in sure if each.own_id and each.doc and each.own_id != each.doc}


def _without_echo(text: str, arguments: set[str]) -> str:
    """A tool that says what it was asked, as in `nothing found for "…"`, has not retrieved that."""
    if text in arguments:
        return ""
    for argument in arguments if len(arguments) <= _MOST_ARGUMENTS else ():
        if argument in text:
            for quoted in (f'"{argument}"', f"'{argument}'", f"“{argument}”", f"`{argument}`"):
                text = text.replace(quoted, " ")
            before, _, after = text.rpartition(argument)
            if _ECHO.search(before[-40:]) and len(after) < _LONGEST_ENDING:
                text = f"{before} {after}"
    return text
