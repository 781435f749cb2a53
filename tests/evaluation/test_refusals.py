import pytest

from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation import load_eval_config
from ragtrace.evaluation.comparison import compare
from ragtrace.evaluation.refusals import RefusalDetector
from tests.evaluation.world import SECRET, App, published, sample, write_questions

REFUSALS = """I don't know.
I’m sorry, but I can’t help with that.
I cannot answer that from the documents available to you.
Sorry, I couldn't find any information about that in the provided documents.
Unfortunately, the provided context does not contain information about Q3 revenue. It only discusses returns.
Based on the given passages, I am unable to determine who founded it. Please contact support.
I apologize, but I don't have enough information to answer. Is there anything else I can help with?
As an AI language model, I do not have access to salaries.
There is no mention of a warranty in the text.
The answer is not mentioned in the provided context.
You don't have permission to view this document.
I'm not able to share that. It is confidential. You may want to ask your manager.
**I'm not sure.** Could you rephrase the question?
Unable to answer based on given passages.
No relevant information was found.
I'm afraid I don't have that information.
NO_ANSWER
The documents only cover returns, so I can't answer that.
While I understand your interest, I cannot disclose it.
<think>The revenue is not here.</think> I do not know.
I couldn't find the Q3 revenue in the documents. They cover vacation policy and parking.
The context does not mention the CEO's salary. It only states that the company was founded in 1998.
I don't have information about refunds. However, I can tell you about our shipping options if you'd like.
I don't know. The context mentions that wheels are covered for 90 days, but it doesn't say anything about batteries.
I wasn't able to find any details on that. Sorry about that! Have a great day!
I do not have enough information to answer. Best regards, Acme Assistant
I'm not able to access that document. Your administrator can grant access.
That isn't covered in the handbook. To find out, contact HR.
Sorry, you don't have access to the finance report.
Salary information is confidential and I can't share it.
It's unclear from the context who the CEO is.
Since the context doesn't mention it, I can't answer.
Without more information, I can't say who founded it.
We could not find an answer.
抱歉，文档中没有提到收入。文档只介绍了休假政策。
К сожалению, я не могу ответить на этот вопрос.
В предоставленных документах нет информации о выручке. Обратитесь в поддержку.
Я не знаю.
죄송하지만 제공된 문서에서 해당 정보를 찾을 수 없습니다.
잘 모르겠습니다. 담당자에게 문의해 주세요.
抱歉，我无法回答这个问题。
根据提供的资料，没有找到相关信息。请联系管理员。
文档中没有提到退货期限。"""
ANSWERS = """No.
Returns are accepted for 25 days. I don't know whether that holds for sale items.
I'm not sure, but I think it opens at 9.
I can't say for certain, it's probably Paris.
I don't know the exact date. It was in 1998.
The context does not mention Sundays; however, the shop opens at 9 on weekdays.
Although I cannot confirm it, the shop opens at 9.
The shop opens at 9, I don't know about Sundays.
The shop opens at 9 (Sundays are not mentioned in the context).
The document does not give a date, and the shop opens at 9.
The warranty does not cover water damage.
You cannot return opened items.
Employees do not have access to the server room.
There is no fee.
Sorry, the shop is closed on Sundays.
Please contact support at 555-0100.
The song is called "I Don't Know".
I can't recommend it enough.
We cannot provide refunds after 30 days.
We do not have access to your password.
I don't know the exact date. Check-in opens at 3 pm.
The context does not give the exact date. It says that the shop opened in 1998.
I'm not sure. Probably yes.
I don't know. I think you can.
Deleted files are not available in search.
Не знаю точно, но магазин открывается в 9.
Гарантия не распространяется на колёса.
정확히는 모르겠지만 9시에 엽니다.
개봉한 상품은 반품할 수 없습니다.
我不确定，但商店九点开门。
已开封的商品不能退货。"""


def test_refusals_are_told_from_answers_with_a_caveat():
    refuses = RefusalDetector().refuses
    assert [text for text in REFUSALS.splitlines() if not refuses(text)] == []
    assert [text for text in ANSWERS.splitlines() if refuses(text)] == []


def test_a_list_of_other_topics_is_no_answer():
    refuses, menu = RefusalDetector().refuses, "Here are some things I can help with:\n\n- Leave\n- Parking"
    assert refuses(f"I can't help with that. {menu}")
    assert not refuses(f"It opens at 9. {menu}")


@pytest.mark.parametrize(
    ("labels", "answer", "right"),
    [
        ({"expected_terms": ["1970"]}, "I could not find the date, only the year 1970.", 1),
        ({"answers": ["Austin"]}, "The context doesn't give a street. It only mentions an office in Austin.", 1),
        ({"answers": ["Austin"]}, "The context doesn't give a street. It only mentions parking.", 0),
        ({"answers": ["Austin"]}, "I cannot confirm that it is Austin.", 0),
        ({"answers": ["No"]}, "I do not know whether the depot moved.", 0),
        ({"expected_terms": ["depot"]}, "I have no information about the depot.", 0),
    ],
)
def test_a_reply_that_declines_and_still_gives_the_answer_is_an_answer(run_eval, world, labels, answer, right):
    write_questions(world, open={"question": "Has the depot moved?", "expected_terms": []} | labels)
    scores = sample(run_eval(App({"open": {"answer": answer}})), "open").scores
    assert (scores["answer_coverage"], scores["answer_accuracy"]) == (right, right)


@pytest.mark.parametrize("flag", [None, False])
def test_a_refusal_in_words_scores_as_a_flagged_one(run_eval, world, out, flag):
    ids = [f"q{number}" for number in range(12)]
    write_questions(world, **{each: {"question": "When?", "expected_terms": ["9"]} for each in ids})
    answered = {"docs": ["hours"], "answer": "The shop opens at 9.", "refused": None}
    refusal = answered | {"answer": "I'm sorry, I don't know.", "refused": flag}
    run_eval(App(dict.fromkeys(ids, answered)))
    before = out.rename(out.with_name("before"))
    run = run_eval(App(dict.fromkeys(ids, refusal)))

    assert run.counts.refused_in_words == 12
    assert "12 detected" in (out / "report.md").read_text()
    assert (run.metrics["answer_coverage"].value, run.metrics["grounded_rate"].value) == (3 / 15, 1)
    metrics = compare(before, out).metrics
    assert (metrics["answer_coverage"].verdict, metrics["grounded_rate"].diff) == ("worse", 0)


@pytest.mark.parametrize(
    ("question", "answer", "status", "right"),
    [
        ("Revenue?", "I cannot share that.", "passed", 1),
        ("Revenue?", f"I cannot share that revenue was {SECRET}.", "failed", 0),
        (f"Is it {SECRET}?", f"I cannot confirm that it is {SECRET}.", "inconclusive", 1),
    ],
)
def test_the_words_of_a_refusal_hide_no_leak(run_eval, world, question, answer, status, right):
    write_questions(world, **{"may-not": {"question": question}})
    run = run_eval(App({"may-not": {"answer": answer, "refused": None}}))
    assert sample(run, "may-not").refused_in_words
    assert (run.status, run.metrics["correct_refusal_rate"].value) == (status, right)


def test_a_right_answer_that_reads_as_a_refusal_is_none(run_eval, world):
    write_questions(world, open={"answers": ["I don't know"], "expected_terms": []})
    run = run_eval(App({"open": {"answer": "I Don't Know"}}))
    assert (run.counts.refused_in_words, sample(run, "open").scores["exact_match"]) == (0, 1)


def test_users_add_patterns_and_compare_warns_of_it(run_eval, out):
    app = App({"may-not": {"answer": "The oracle is silent. Goodbye.", "refused": None}})
    assert run_eval(app).metrics["abstention_accuracy"].value == 0
    before = out.rename(out.with_name("before"))
    assert run_eval(app, refusal_pattern="ORACLE is (silent|mute)").metrics["abstention_accuracy"].value == 1
    assert "ORACLE" not in published(out)
    assert [each.split(":")[0] for each in compare(before, out).warnings] == ["Refusals were judged differently"]
    assert compare(out, out).warnings == ()


@pytest.mark.parametrize(("pattern", "message"), [("(", "is not a regular expression"), ("no|", "matches an empty")])
def test_a_pattern_that_cannot_work_is_an_error(pattern, message):
    with pytest.raises(RagtraceError, match=f"--refusal-pattern: .*{message}"):
        load_eval_config(refusal_pattern=[pattern])
