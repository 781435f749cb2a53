"""Questions to try on the Ask page, from the evaluation questions that lie in a corpus's folder."""

import sys
from pathlib import Path

from ragtrace._util.display import printable
from ragtrace.contract.errors import InputError
from ragtrace.evaluation.config import QUESTIONS_FILE
from ragtrace.evaluation.questions import UNSPECIFIED, read_questions
from ragtrace.pipeline.assistant import Example


def read_examples(folder: Path) -> list[Example]:
    """The assistant works without examples, so a file that cannot be read is only warned of."""
    file = folder / QUESTIONS_FILE
    try:
        questions = read_questions(file) if file.is_file() else []
    except InputError as error:
        print(f"warning: the Ask page has no example questions: {printable(str(error))}", file=sys.stderr)
        return []
    return [
        Example(
            each.question,
            each.user,
            frozenset(each.gold_sources),
            each.id if each.evaluation_type == UNSPECIFIED else each.evaluation_type,
        )
        for each in questions
        if not each.should_refuse
    ]
