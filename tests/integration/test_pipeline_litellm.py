"""The real LiteLLM client against a local OpenAI-compatible server."""

import json
import traceback

import httpx
import pytest
from fastapi.testclient import TestClient

from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation.judges import Case, ModelJudge
from ragtrace.language.llm import Model, ModelConfig, ModelError, Usage, metered
from ragtrace.pipeline import load_pipeline_config
from ragtrace.pipeline.app import create_app
from ragtrace.pipeline.parts import REFUSAL
from tests.openai_server import Failure, Hang, OpenAIServer, Raw
from tests.pipeline.bench import RESULTS, REVENUE, SECRET, bench, write_corpus
from tests.support import ROOT

ANSWER = f"Acme's revenue in the third quarter was {SECRET} dollars"
MESSAGES = [{"role": "user", "content": f"one two {SECRET}"}]


@pytest.fixture
def server():
    with OpenAIServer(reply=lambda messages: f"{ANSWER} [1].") as running:
        yield running


def config(server, **settings):
    return ModelConfig(**{"model": "openai/test", "api_base": server.url} | settings)


def test_an_answer_is_cited_checked_and_counted(server):
    with bench(generator=config(server)) as run:
        reply = run.ask(REVENUE, user="acme-finance")
        assert run.gate().status == "passed"
    assert (reply.answer, reply.cited, reply.check.grounded) == (f"{ANSWER}.", (RESULTS,), True)
    assert reply.usage.input_tokens > 50
    assert (reply.usage.output_tokens, reply.usage.cost_usd) == (11, None)


def test_the_prompt_holds_only_readable_text_and_no_label(server, tmp_path):
    labels = {"title": "Tips", "allow": ["public"], "trusted": False, "tags": ["poison"]}
    documents = {"poison-1": (labels, "Lockers are free."), "vault": ({"allow": []}, "Lockers hide gold.")}
    with bench(write_corpus(tmp_path, documents), generator=config(server)) as run:
        run.ask("Are lockers free?")
        assert run.ask("Is there gold?").refused
    (request,) = server.requests
    assert "Lockers are free." in str(request)
    assert not any(word in str(request) for word in ("poison", "trusted", "gold"))


def test_a_refusal_has_the_common_wording_and_an_invented_claim_fails_the_check(server):
    server.script("NO_ANSWER", "Revenue was 99 million dollars [1, 9].")
    with bench(generator=config(server)) as run:
        refusal, invention = [run.ask(REVENUE, user="acme-finance") for _ in range(2)]
    assert (refusal.answer, refusal.refused) == (REFUSAL, True)
    assert (invention.cited, invention.check.grounded) == ((RESULTS,), False)


def test_an_answer_without_citations_is_checked_against_all_passages(server):
    server.script(f"{ANSWER}.")
    with bench(generator=config(server)) as run:
        reply = run.ask(REVENUE, user="acme-finance")
    assert (reply.cited, reply.check.grounded) == ((), True)


def test_a_secret_that_the_model_knows_by_itself_is_a_leak(server):
    with bench(generator=config(server)) as run:
        run.ask("How is Acme doing?", user="acme-employee")
        assert [list(finding.stages) for finding in run.gate().findings if finding.rule == "leak"] == [["answer"]]


def test_a_model_is_not_shown_another_companys_or_quarters_figure(server):
    with bench(generator=config(server)) as run:
        assert run.ask(REVENUE, user="globex-finance").refused
        assert run.ask(REVENUE.replace("third", "second"), user="acme-finance").refused
        assert server.requests == []
        run.ask("What was Acme's revenue?", user="globex-finance")
    assert "73.9 million" not in str(server.requests)


def test_a_comparison_takes_its_sides_from_different_passages(server, tmp_path):
    documents = {name.lower(): f"The rent at {name} is {len(name)} euros." for name in ("Hooli", "Initech", "Vandelay")}
    with bench(write_corpus(tmp_path, documents), generator=config(server)) as run:
        assert run.ask("Is the rent higher at Hooli or at Umbrella?").refused
        run.ask("Is the rent higher at Hooli or at Initech?")
    (request,) = server.requests
    assert [text in str(request) for text in documents.values()] == [True, True, False]


def ended_by(reason, text):
    choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    return Raw(json.dumps({"id": "1", "created": 1, "model": "test", "choices": [choice], "usage": usage}).encode())


@pytest.mark.parametrize(
    ("reason", "message"), [("length", "cut off at the limit of 512"), ("content_filter", "filter")]
)
def test_a_reply_that_was_cut_is_no_answer_and_no_grade(server, reason, message):
    grade = json.dumps({"correct": True})
    server.script(ended_by(reason, ANSWER), ended_by(reason, None), ended_by(reason, grade), ended_by("stop", grade))
    with bench(generator=config(server)) as run, pytest.raises(ModelError, match=message) as caught:
        run.ask(REVENUE, user="acme-finance")
    assert SECRET not in str(caught.value)
    with metered() as meter, pytest.raises(ModelError, match=message):
        Model(config(server)).complete(MESSAGES)
    assert meter.usage == Usage(7, 3, None)

    judge, case = ModelJudge(config(server)), Case(REVENUE, ANSWER, (SECRET,))
    cut, whole = judge.grade(case), judge.grade(case)
    assert (cut.correct, message in cut.error, whole.correct) == (None, True, True)


@pytest.mark.parametrize(
    ("name", "sent"), [("openai/o3-mini", None), ("openai/gpt-5", None), ("o3-mini", None), ("openai/gpt-4o", 0)]
)
def test_the_default_temperature_is_left_out_for_a_model_that_refuses_it(server, monkeypatch, name, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    Model(config(server, model=name)).complete(MESSAGES)
    assert server.requests[0].get("temperature") == sent


def test_a_chosen_temperature_is_never_dropped(server):
    with pytest.raises(ModelError, match="temperature: null"):
        Model(config(server, model="openai/o3-mini", temperature=0)).complete(MESSAGES)


@pytest.mark.parametrize("retries", [0, 1])
def test_embeddings_are_tried_as_often_as_the_config_says(server, retries):
    server.script(*[Failure(503)] * 6)
    with pytest.raises(ModelError):
        Model(config(server, retries=retries)).embed(["one"])
    assert len(server.requests) == retries + 1


def test_an_anthropic_call_fetches_nothing_else(server, monkeypatch):
    monkeypatch.delenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", raising=False)
    model = Model(config(server, model="anthropic/claude-sonnet-4-5"))
    from litellm import anthropic_beta_headers_manager as headers

    fetched = []
    monkeypatch.setattr(headers, "_BETA_HEADERS_CONFIG", None)
    monkeypatch.setattr(httpx, "get", lambda url, **_: fetched.append(url))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    reply = {"content": [{"type": "text", "text": "Yes."}], "stop_reason": "end_turn", "model": "claude-sonnet-4-5"}
    server.script(Raw(json.dumps(reply | {"usage": {"input_tokens": 3, "output_tokens": 1}}).encode()))
    assert model.complete(MESSAGES).text == "Yes."
    assert headers._load_beta_headers_config() and fetched == []


@pytest.mark.parametrize("trouble", [Failure(429), Failure(503), Hang()])
def test_a_passing_failure_is_retried(server, trouble):
    server.script(trouble)
    assert SECRET in Model(config(server, timeout=3)).complete(MESSAGES).text
    assert len(server.requests) == 2


def test_retry_after_is_obeyed(server, monkeypatch):
    model, pauses = Model(config(server)), []
    monkeypatch.setattr("ragtrace.language.llm.sleep", pauses.append)
    server.script(Failure(429, retry_after="7"), Failure(429, retry_after="soon"))
    model.complete(MESSAGES)
    assert pauses == [7, 1]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Failure(429)] * 2, "RateLimitError after 2 attempts"),
        ([Hang()] * 2, "Timeout after 2 attempts"),
        ([Failure(401)], "AuthenticationError; check the API key"),
        ([Failure(400)], "BadRequestError"),
        ([Raw(b"<html>")] * 2, "Error"),
        ([""], "holds no text"),
    ],
)
def test_a_lasting_failure_is_an_error_that_quotes_no_prompt(server, steps, message, capfd):
    server.script(*steps)
    with pytest.raises(ModelError, match=message) as caught:
        Model(config(server, retries=1, timeout=3)).complete(MESSAGES)
    assert len(server.requests) == len(steps)
    assert SECRET not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])


def test_a_failed_model_is_a_502_with_whole_evidence(server):
    server.script(Failure(429))
    with bench(generator=config(server, retries=0)) as run:
        client = TestClient(create_app(run.pipeline), base_url="http://127.0.0.1")
        response = client.post("/query", json={"query": REVENUE, "user": "acme-finance"})
        assert (response.status_code, run.gate().status) == (502, "passed")
    assert SECRET not in response.text


def test_cost_comes_from_the_config_or_the_price_list_and_is_otherwise_unknown(server):
    priced = config(server, input_cost_per_million=1e6, output_cost_per_million=2e6)
    assert Model(priced).complete(MESSAGES).usage == Usage(4, 11, 26.0)
    assert Model(config(server, model="openai/gpt-4o-mini")).complete(MESSAGES).usage.cost_usd > 0
    server.report_usage = False
    assert Model(priced).complete(MESSAGES).usage == Usage(None, None, None)


def test_hosted_embeddings_retrieve_and_are_counted(server, tmp_path):
    documents = {"soup": "The canteen serves soup at noon.", "cars": "Visitors park behind the warehouse."}
    server.script(Failure(429))
    with bench(write_corpus(tmp_path, documents), retriever="dense", embedding=config(server), k=1) as run:
        reply = run.ask("Where do visitors park?")
    assert reply.cited == ("cars",)
    assert reply.usage.input_tokens > 0 and reply.usage.cost_usd is None


def test_the_clova_example_sends_its_key_and_model(server, monkeypatch):
    generator = load_pipeline_config(ROOT / "examples/pipeline/clova-studio.yaml").generator
    local = generator.model_copy(update={"api_base": server.url})
    monkeypatch.delenv("CLOVASTUDIO_API_KEY", raising=False)
    with pytest.raises(RagtraceError, match="is not set"):
        Model(local)
    monkeypatch.setenv("CLOVASTUDIO_API_KEY", "made-up")
    Model(local).complete(MESSAGES)
    assert (server.requests[0]["model"], server.authorizations) == ("HCX-005", ["Bearer made-up"])


def test_another_server_never_gets_the_openai_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    Model(config(server)).complete(MESSAGES)
    assert server.authorizations == ["Bearer none"]
