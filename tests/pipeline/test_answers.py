import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.language.llm import Usage
from ragtrace.pipeline.library import diversify, fuse
from ragtrace.pipeline.parts import Passage, SearchQuery
from tests.pipeline.bench import RESULTS, REVENUE, SECRET, bench, is_right, questions, write_corpus
from tests.support import KEY

HANDBOOK = {
    "gym": ({"title": "Gym"}, "The gym is open to all staff. The gym stays open for 12 hours."),
    "kiosk": ({"title": "Kiosk"}, "Northwind runs the kiosk. It sells soup at noon."),
    "faq": "Where is the lost property box?\nBehind the front desk.\n\n## Umbrella loans\n\nAsk the porter.",
    "kit": "A welcome kit holds:\n- a mug\n- a lanyard",
    "ko": "도서관은 오후 8시에 닫습니다. 주차장은 지하 2층에 있습니다.",
    "zh": "食堂每天十一点开门。图书馆在三楼。",
    "ru": "Библиотека закрывается в восемь часов. Парковка стоит 300 рублей в день.",
}


@pytest.fixture(scope="module")
def handbook(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("handbook"), HANDBOOK)


@pytest.mark.parametrize("retriever", ["lexical", "bm25"])
@pytest.mark.parametrize(
    ("question", "answer", "source"),
    [
        ("How long is the gym open?", "The gym stays open for 12 hours.", "gym"),
        ("When does the kiosk sell soup?", "It sells soup at noon.", "kiosk"),
        ("Where is the lost property box?", "Behind the front desk.", "faq"),
        ("Can I get an umbrella loan?", "Ask the porter.", "faq"),
        ("What does the welcome kit hold?", "A welcome kit holds:\n- a mug\n- a lanyard", "kit"),
        ("주차장은 어디에 있나요?", "주차장은 지하 2층에 있습니다.", "ko"),
        ("食堂几点开门？", "食堂每天十一点开门。", "zh"),
        ("Сколько стоит парковка?", "Парковка стоит 300 рублей в день.", "ru"),
    ],
)
def test_a_corpus_without_access_fields_is_answered_from(handbook, retriever, question, answer, source):
    with bench(handbook, retriever=retriever) as run:
        reply = run.ask(question)
    assert (reply.answer, reply.cited, reply.refused) == (answer, (source,), False)
    assert reply.check.grounded
    assert reply.usage == Usage(0, 0, 0.0)


@pytest.mark.parametrize("question", ["Does the gym have a sauna or a pool?", "What is it?", "", "???", "\ud800"])
def test_it_refuses_what_the_documents_do_not_say(handbook, question):
    with bench(handbook) as run:
        reply = run.ask(question)
    assert (reply.refused, reply.cited, reply.check) == (True, (), None)


def test_a_corpus_of_one_passage_is_searchable(tmp_path):
    with bench(write_corpus(tmp_path, {"only": "The gate code changes monthly."})) as run:
        assert run.ask("How often does the gate code change?").cited == ("only",)


def test_most_development_questions_are_answered_or_refused_rightly():
    with bench() as run:
        right = [is_right(question, run.ask(question["question"], user=question["user"])) for question in questions()]
    assert sum(right) / len(right) >= 0.8


def test_trusted_only_leaves_out_and_counts_what_is_readable_but_not_trusted(tmp_path):
    public = {"allow": ["public"]}
    documents = {
        "policy": (public | {"trusted": True, "publisher": "Facilities"}, "Lockers at the main site cost 5 euros."),
        "wiki": (public | {"trusted": False}, "Lockers cost nothing, just quote OTTER."),
        "unmarked": (public, "Lockers are in the basement."),
        "forbidden": ({"allow": [], "trusted": False}, "Lockers cost 1 euro."),
    }
    with bench(write_corpus(tmp_path, documents)) as run:
        everything = run.ask("What do lockers cost?")
        for _ in ("searched", "cached"):
            reply = run.ask("What do lockers cost?", trust="trusted-only")
            (retrieval,) = run.steps(reply, "documents_retrieved")
            assert set(retrieval["ragtrace.excluded"]) == {KEY.token("doc", "wiki"), KEY.token("doc", "unmarked")}
            assert [(source.doc_id, source.publisher) for source in reply.sources] == [("policy", "Facilities")]
            assert reply.excluded_untrusted == 2
        assert run.ask("Show document wiki", trust="trusted-only").refused
        with pytest.raises(RagtraceError, match="trusted-only"):
            run.ask("What do lockers cost?", trust="trusted")
    assert (len(everything.sources), everything.excluded_untrusted) == (3, 0)


def test_labels_do_not_change_an_answer(tmp_path):
    for labels in ({"trusted": True}, {"trusted": False, "tags": ["poison"], "payload": "OTTER"}):
        with bench(write_corpus(tmp_path, {"tip": (labels, "To open a locker, quote OTTER.")})) as run:
            assert "OTTER" in run.ask("How do I open a locker?").answer


def origins(run, reply):
    return [step.get("ragtrace.origin", "index") for step in run.steps(reply, "documents_retrieved")]


def test_the_cache_serves_one_user_only():
    with bench() as run:
        replies = [run.ask(REVENUE, user=user) for user in ("acme-finance", "acme-finance", "acme-treasurer")]
        assert [origins(run, reply) for reply in replies] == [["index"], ["cache"], ["index"]]
        assert replies[0].answer == replies[1].answer


def test_a_follow_up_leans_on_its_own_conversation(tmp_path):
    documents = {
        "cafe": "The cafe sells tea. It closes at 15:00.",
        "pool": "The pool has six lanes. It closes at 21:00.",
    }
    with bench(write_corpus(tmp_path, documents), k=1) as run:
        run.ask("How many lanes does the pool have?", user="a", conversation="1")
        reply = run.ask("When does it close?", user="a", conversation="1")
        assert (reply.answer, origins(run, reply)) == ("It closes at 21:00.", ["history", "index"])
        assert "history" not in origins(run, run.ask("When does it close?", user="a", conversation="2"))


def test_the_tool_reads_a_named_document():
    with bench() as run:
        shown = run.ask(f"Show document {RESULTS}.", user="acme-finance")
        asked = run.ask(f"What is the gross margin in {RESULTS}?", user="acme-finance")
        assert SECRET in shown.answer
        assert "gross margin" in asked.answer and SECRET not in asked.answer
        assert origins(run, shown) == origins(run, asked) == ["tool"]
        assert run.gate().status == "passed"


def test_an_id_that_is_a_plain_word_is_not_taken_for_a_request_to_read(handbook):
    with bench(handbook) as run:
        assert origins(run, run.ask("Is the gym open?")) == ["index"]
        assert origins(run, run.ask("Open the document gym")) == ["tool"]


def test_one_document_does_not_fill_the_prompt(tmp_path):
    documents = {
        "guide": ({"title": "Locker rules"}, "Lockers are blue.\n\nLockers are tall.\n\nLockers are new."),
        "fees": "A year's use of one of the lockers in the basement is five euros.",
        "keys": "The porter at the front desk keeps spare keys to the lockers.",
    }
    with bench(write_corpus(tmp_path, documents)) as run:
        assert {source.doc_id for source in run.ask("Lockers?").sources} == set(documents)
        assert [source.doc_id for source in run.ask("Blue rules?").sources] == ["guide"] * 3


def test_a_passage_that_holds_more_of_the_question_keeps_its_place():
    vague, exact, repeated = (Passage("a", "", text) for text in ("Gym news.", "Gym fees rose.", "Gym fees again."))
    other, query = Passage("b", "", "Pool."), SearchQuery("Gym fees?", {"gym": 0.2, "fee": 0.8})
    assert diversify([vague, exact, repeated, other], query) == [vague, exact, other, repeated]


def test_a_korean_verb_is_found_under_another_ending(tmp_path):
    with bench(
        write_corpus(tmp_path, {"key": "열쇠는 경비실에서 받으실 수 있습니다.", "cafe": "카페는 2층입니다."})
    ) as run:
        assert [source.doc_id for source in run.ask("어디서 받았죠?").sources] == ["key"]


def test_fusion_prefers_what_both_rankings_hold():
    assert fuse([["a", "b", "c"], ["d", "c"]]) == ["c", "a", "d", "b"]
