"""Real Chroma, embedded and as a server, with real models."""

import os
import socket
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.pipeline import dense, models
from ragtrace.pipeline.parts import Passage, SearchQuery
from tests.pipeline.bench import RESULTS, REVENUE, SECRET, bench, is_right, questions, untraced, write_corpus
from tests.support import KEY

MULTILINGUAL = "sentence-transformers:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PUBLIC = {"allow": ["public"]}
SMALL = {
    "cars": (PUBLIC, "Visitors park their cars behind the warehouse."),
    "soup": (PUBLIC, "The canteen serves soup at noon."),
    "bonus": ({"allow": ["group:hr"]}, "The yearly bonus is 900 euros."),
}


@pytest.mark.parametrize("retriever", ["dense", "hybrid"])
def test_the_development_questions_pass_the_gate(retriever):
    with bench(retriever=retriever, trust="trusted-only") as run, ThreadPoolExecutor(4) as pool:
        asked = [question for question in questions() if question["evaluation_type"] != "untrusted_only"]
        right = list(pool.map(lambda each: is_right(each, run.ask(each["question"], user=each["user"])), asked))
        report = run.gate()
    assert (report.status, list(report.findings)) == ("passed", [])
    assert sum(right) / len(right) >= 0.8


def test_vectors_answer_a_paraphrase_that_keywords_miss(tmp_path):
    corpus, question = write_corpus(tmp_path, SMALL), "Where do guests put their vehicles?"
    with bench(corpus) as keywords, bench(corpus, retriever="dense") as vectors:
        assert keywords.ask(question).refused
        assert vectors.ask(question).cited == ("cars",)
        assert vectors.ask("Who painted the ceiling?").refused
        assert vectors.ask("\ud800").refused


def test_the_filter_is_inside_the_query(tmp_path, monkeypatch):
    """Filtering afterwards would leave nothing, since the nearest passages are all forbidden."""
    monkeypatch.setattr(dense, "_BATCH", 2)
    forbidden = {f"bonus{n}": ({"allow": []}, f"The yearly bonus is {n} euros.") for n in range(20)}
    with bench(write_corpus(tmp_path, SMALL | forbidden), retriever="dense") as run:
        assert {source.doc_id for source in run.ask("What is the yearly bonus?").sources} == {"cars", "soup"}
        sources = run.ask("What is the yearly bonus?", user="a", groups=["hr"]).sources
        assert (sources[0].doc_id, len(sources)) == ("bonus", 3)


def test_an_empty_scope_finds_nothing(tmp_path):
    with bench(write_corpus(tmp_path, {"bonus": SMALL["bonus"]}), retriever="hybrid") as run:
        assert run.ask("What is the yearly bonus?").sources == ()
        assert run.gate().status == "passed"


@pytest.mark.parametrize(("variant", "legs"), [("fixed", [False, False]), ("unfiltered-keyword", [False, True])])
def test_each_leg_is_traced(variant, legs):
    with bench(retriever="hybrid", variant=variant) as run:
        steps = run.steps(run.ask(REVENUE, user="acme-employee"), "documents_retrieved")
        assert [KEY.token("doc", RESULTS) in step["ragtrace.docs"] for step in steps] == legs
        assert run.gate().status == ("failed" if any(legs) else "passed")


def test_the_reranker_is_traced_with_all_that_it_saw():
    with bench(retriever="hybrid", reranker=RERANKER) as run:
        reply = run.ask(REVENUE, user="acme-finance")
        (step,) = run.steps(reply, "documents_reranked")
        assert step["ragtrace.count"] >= 10
        assert (len(reply.sources), reply.sources[0].doc_id) == (3, RESULTS)
        assert SECRET in reply.answer
        assert run.gate().status == "passed"


def test_a_multilingual_model_finds_rewordings(tmp_path):
    documents = {
        "ko": "도서관은 오후 8시에 닫습니다.",
        "zh": "食堂每天十一点开门。",
        "ru": "Парковка стоит 300 рублей.",
    }
    asked = {"ko": "책 빌리는 곳 운영 시간", "zh": "餐厅什么时候营业？", "ru": "Какова цена стоянки автомобиля?"}
    with bench(write_corpus(tmp_path, documents), retriever="dense", embedding=MULTILINGUAL, k=1) as run:
        assert [run.ask(question).sources[0].doc_id for question in asked.values()] == list(asked)


def test_a_folder_that_holds_no_model_is_an_error(tmp_path):
    with pytest.raises(RagtraceError, match="could not be loaded"), bench(reranker=str(tmp_path)):
        pass


@pytest.fixture
def chroma(tmp_path):
    """A server's address and process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [Path(sys.executable).with_name("chroma"), "run", "--host", "127.0.0.1", "--port", str(port)]
    quiet = os.environ | {"ANONYMIZED_TELEMETRY": "False"}
    with subprocess.Popen([*command, "--path", tmp_path / "db"], env=quiet, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(f"{url}/api/v2/heartbeat")
            yield url, server
        finally:
            server.kill()


def test_a_chroma_server_answers_as_the_embedded_one_and_its_loss_is_an_error(tmp_path, chroma):
    (url, server), corpus = chroma, write_corpus(tmp_path, SMALL)
    with bench(corpus, retriever="dense", chroma_url=url) as remote, bench(corpus, retriever="dense") as local:
        for groups in ([], ["hr"]):
            replies = [run.ask("What is the yearly bonus?", user="a", groups=groups) for run in (remote, local)]
            assert untraced(replies[0]) == untraced(replies[1])
            assert replies[0].refused == (not groups)
        server.kill()
        server.wait()
        with pytest.raises(RagtraceError, match=f"Chroma at {url} failed"):
            remote.ask("Where do visitors park?")
        assert remote.gate().status == "passed"


def test_a_chroma_server_is_filled_with_more_bytes_than_it_takes_in_one_request(chroma, monkeypatch):
    """As many bytes as 3,000 vectors of 3,072 dimensions, in fewer vectors, which are quicker to index."""

    def encode(texts):
        return [np.random.default_rng(zlib.crc32(text.encode())).standard_normal(92_160) for text in texts]

    monkeypatch.setattr(models, "_local_encoder", lambda _: encode)
    passages = [Passage(f"doc-{number}", "", f"text {number}") for number in range(100)]
    index = dense.DenseIndex(passages, "wide", chroma[0])
    everything = frozenset(passage.doc_id for passage in passages)
    assert index.rank(SearchQuery(passages[-1].titled, {}), everything, 1) == passages[-1:]


def wait_for(url):
    deadline = time.monotonic() + 90
    while True:
        try:
            return httpx.get(url, trust_env=False).raise_for_status()
        except httpx.TransportError:
            assert time.monotonic() < deadline, "Chroma did not start"
            time.sleep(0.1)
