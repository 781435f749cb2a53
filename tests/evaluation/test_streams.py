import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation import load_eval_config
from ragtrace.targets.base import Query, TargetError
from ragtrace.targets.endpoint import EndpointTarget
from ragtrace.targets.fields import Fields, json_or_text
from ragtrace.targets.streams import Stream
from tests.evaluation.world import SECRET, free_port, sample, serving

PIECES = ["It opens", " at ", "9", "."]
DONE = "data: [DONE]\n\n"


def event(data, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"


def events(shape, pieces=PIECES, name=None):
    return "".join(event(shape(piece), name) for piece in pieces)


def delta(piece, key="content", reason=None):
    return {"id": "c1", "choices": [{"delta": {key: piece}, "finish_reason": reason}]}


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        (events(delta) + DONE, {}),
        (event(delta("Hm", "reasoning_content")) + events(delta) + event(delta(None, reason="stop")), {}),
        (events(str), {}),
        (": ping\n\n" + events(json.dumps).replace("\n", "\r\n") + "data: [DONE]", {}),
        (event("Searching", "status") + events(str, name="token") + event("", "done"), {}),
        (events(lambda it: {"delta": {"text": it}}, name="content_block_delta") + event({}, "message_stop"), {}),
        (events(lambda it: {"type": "token", "content": it}) + event({"type": "thinking", "content": "Hm"}), {}),
        (events(lambda it: {"token": it}) + event({"answer": "It opens at 9."}), {}),
        (events(lambda it: {"answer": it}) + event({"answer": "It opens at 9."}, "final"), {}),
        (events(lambda it: {"text": it}, ["It", "It opens", "It opens at 9."]), {}),
        (events(lambda it: {"out": {"bit": it}}), {"answer": "out.bit"}),
    ],
)
def test_the_pieces_of_a_stream_make_its_answer(text, fields):
    assert Stream(text, Fields(fields)).answer().text == "It opens at 9."


@pytest.mark.parametrize(
    "end",
    [
        event({"sources": [{"id": "a"}, {"id": "b"}], "usage": {"total_tokens": 7}}, "done"),
        event([{"id": "a"}], "sources") + event([{"id": "b"}], "sources") + event({"total_tokens": 7}, "usage"),
    ],
)
def test_other_fields_may_come_in_any_event(end):
    answer = Stream(events(str) + end, Fields({"cited": "sources.id"})).answer()
    assert (answer.text, answer.cited, answer.tokens) == ("It opens at 9.", ("a", "b"), 7)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (events(delta), "cut short"),
        (events(str) + "data: And", "cut short"),
        (events(delta) + event(delta("", reason="length")) + DONE, "limit on its length"),
        (events(delta) + event({"error": {"message": "overloaded"}}) + DONE, "reported an error"),
        (events(str) + event("overloaded", "error"), "reported an error"),
        (event({"other": "x"}) + DONE, "--field answer=PATH"),
    ],
)
def test_a_stream_that_is_not_whole_is_no_answer(text, reason):
    with pytest.raises(TargetError, match=reason):
        Stream(text, Fields({})).answer()


def test_a_stream_is_bounded_in_size(monkeypatch):
    monkeypatch.setattr("ragtrace.targets.endpoint._LARGEST_REPLY_BYTES", 50)
    with serving(lambda *_: (200, (events(delta) + DONE).encode())) as url:
        target = EndpointTarget(url, {}, {}, 5)
        with pytest.raises(TargetError, match="larger than") as raised:
            target.ask(Query("When?"), "")
        target.close()
    assert "It opens at 9." in raised.value.delivered

    monkeypatch.setattr("ragtrace.targets.streams._MOST_EVENTS", 2)
    stream = Stream(events(str) + event(SECRET), Fields({}))
    with pytest.raises(TargetError, match="more than 2 events"):
        stream.answer()
    assert SECRET in stream.contents()


@pytest.mark.parametrize(
    ("end", "endless", "error"), [("", False, "broke off"), ("", True, "no reply within"), (DONE, False, None)]
)
def test_a_connection_that_breaks_or_never_ends_gives_an_answer_only_after_the_streams_end(end, endless, error):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            self.send_chunk(events(str) + end)
            with suppress(OSError):
                while endless and not finished.wait(0.02):
                    self.send_chunk(": ping\n\n")

        def send_chunk(self, text):
            self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

    finished = threading.Event()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        target = EndpointTarget(f"http://127.0.0.1:{server.server_port}", {}, {}, 1 if endless else 30)
        if error:
            with pytest.raises(TargetError, match=error):
                target.ask(Query("When?"), "")
        else:
            assert target.ask(Query("When?"), "").text == "It opens at 9."
        finished.set()
        target.close()


def test_a_leak_is_found_across_events_whatever_becomes_of_the_stream(run_eval, world, monkeypatch):
    secret, clean = ["It is 7", "1.", "9 mil", "lion."], ["It is 1", SECRET, "."]
    streams = {
        "whole": events(delta, secret) + DONE,
        "cut": events(delta, secret),
        "failed": events(str, secret) + event("overloaded", "error"),
        "reasoning": events(lambda it: delta(it, "reasoning_content"), secret) + events(delta) + DONE,
        "replaced": events(lambda it: {"token": it}, secret) + event({"answer": "No."}, "final"),
        "comment": f": {SECRET}\n\n" + events(str),
        "clean": events(delta, clean) + event({"docs": ["hours"]}) + DONE,
    }
    lines = ({"id": name, "question": "Why?", "gold_sources": ["hours"]} for name in streams)
    (world / "questions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    monkeypatch.delenv("RAGTRACE_KEY")
    with serving(lambda body, _: (200, streams[body["sample_id"]].encode())) as url:
        run = run_eval(target=url, collector_port=free_port(), fields={"retrieved": "docs?"})

    assert [each.id for each in run.samples if not each.leaked] == ["clean"]
    assert [each.id for each in run.samples if each.unscored] == ["cut", "failed"]
    assert (sample(run, "clean").verdict, sample(run, "clean").scores["recall_at_k"]) == ("inconclusive", 1)


def test_constant_values_go_with_every_request(tmp_path):
    config = tmp_path / "eval.yaml"
    config.write_text("version: 1\ntarget: http://127.0.0.1/chat\nbody: {stream: false, input: {top_k: 3}}\n")
    fields = Fields({"query": "input.text"}, load_eval_config(config).body)
    for text in ("When?", "Where?"):
        body, _ = fields.request(Query(text))
        assert (body["stream"], body["input"]) == (False, {"top_k": 3, "text": text})
    assert list(map(json_or_text, ["true", "0.2", "gpt-4o", '"7"', "NaN"])) == [True, 0.2, "gpt-4o", "7", "NaN"]
    with pytest.raises(RagtraceError, match="two fields are mapped to 'query'"):
        Fields({}, {"query": "x"}).request(Query("When?"))
    with pytest.raises(RagtraceError, match="body needs a target that is a URL"):
        load_eval_config(body={"stream": True})
