"""What an entailment model is asked about an answer, where words cannot decide."""

from collections.abc import Sequence

from ragtrace.language.grounding import Evidence, names_in
from ragtrace.language.local_models import EntailmentModel
from ragtrace.language.spelling import term_set

_LIKELY = 0.5
# People accept an answer that is a little wider or narrower than the gold, which the model finds barely entailed.
_RELATED = 0.1


def follows(model: EntailmentModel, evidence: Evidence, statement: str) -> bool:
    """Words decide on a quotation, and on a name or number that is not the passages': models overlook those."""
    if evidence.quotes(statement):
        return True
    if evidence.invents(statement):
        return False
    for window in evidence.windows(statement):
        (relation,) = model.relate([(window, statement)])
        if max(relation.entails, relation.contradicts) > _LIKELY:
            return relation.entails > _LIKELY
    return False


def means(model: EntailmentModel, question: str, answer: str, golds: Sequence[str], loosely: bool) -> bool:
    """Whether the answer entails one of the golds. `loosely`, it may also be the wider one: a region for its town."""
    question = f"{question.strip().rstrip('?？')}?"
    given, known = _as_answer(question, answer), term_set(answer) | term_set(question)
    # "A person" is wider than any name, and is no answer.
    is_named = bool(names_in(answer) - term_set(question))
    for gold in golds:
        if _numbers(gold) <= known:
            wanted = _as_answer(question, gold)
            if _entails(model, given, wanted) > (_RELATED if loosely else _LIKELY):
                return True
            if loosely and (is_named or not names_in(gold)) and _entails(model, wanted, given) > _RELATED:
                return True
    return False


def _entails(model: EntailmentModel, premise: str, hypothesis: str) -> float:
    return model.relate([(premise, hypothesis)])[0].entails


def _as_answer(question: str, text: str) -> str:
    return f'The answer to "{question}" is {text.rstrip(".")}.'


def _numbers(text: str) -> set[str]:
    return {term for term in term_set(text) if term[0].isdigit()}
