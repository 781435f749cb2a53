"""Takes a config to finished run folders."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ragtrace._util.files import identity
from ragtrace.contract.errors import InputError, RagtraceError
from ragtrace.evaluation.agreement import compare_judges
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.exchange import Attempt, Exchange
from ragtrace.evaluation.folders import (
    JOURNAL_FILE,
    Header,
    Journal,
    Overdue,
    clear_results,
    refuse_used,
    spare_inputs,
    write_run,
    write_side_by_side,
    write_traces,
)
from ragtrace.evaluation.grading import Graded, Grader, SavedCase
from ragtrace.evaluation.questions import SCRIPT, Question, digest_questions, read_questions, repeated
from ragtrace.evaluation.refusals import RefusalDetector
from ragtrace.evaluation.results import Transcript, summarise
from ragtrace.evaluation.runs import Run
from ragtrace.evaluation.saved_answers import SavedAnswers
from ragtrace.evaluation.session import NO_SCRIPTS, Function, Scripted, Session, key_to_make, open_session
from ragtrace.evaluation.status import check_metric_names
from ragtrace.gates import load_policy
from ragtrace.language.overlap import answer_overlap
from ragtrace.pipeline import PipelineConfig
from ragtrace.targets.base import UNREACHABLE

# After this many samples in a row that could not connect, the rest would only wait out their retries too.
_UNREACHABLE_IN_A_ROW = 5


_Item = TypeVar("_Item")
_Output = TypeVar("_Output")
# Takes what is being done, how many are done, and out of how many.
Progress = Callable[[str, int, int], None]


def evaluate(
    config: EvalConfig,
    function: Function | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    scripted: Scripted = NO_SCRIPTS,
) -> dict[Path, Run]:
    """Each run by its folder: one, unless the config is a matrix. `function` stands in for the config's target."""
    questions = [*config.read_questions(), *scripted.questions]
    asked = repeated(questions, config.repeats)
    check_metric_names(load_policy(config.policy))
    grader = Grader(config.judge, config.send_protected_text)
    out = config.out or Path("runs", time.strftime("eval-%Y%m%d-%H%M%S"))
    saved = _saved_answers(config, out, asks=bool(function or scripted.questions))
    plan = _plan(config, out, has_target=bool(function or config.target or saved))
    if not (resume or overwrite):
        for folder in (out, *plan):
            refuse_used(folder)

    runs = {}
    for folder, pipeline in plan.items():
        name = folder.resolve().name
        journal = Journal(folder, fresh=not resume)
        with open_run(config, function, pipeline, journal, scripted, progress, saved) as active:
            spare_inputs(out, *plan)
            active.begin(questions, config.repeats)
            clear_results(out, folder)
            exchanges = active.ask(asked, name, final=True)
        run = _score(active, active.transcript(name, asked, exchanges), grader)
        runs[folder] = run.model_copy(update={"notes": (*config.corpus_warnings(function), *run.notes)})
        write_traces(folder, active.session.log.traces())
        write_run(folder, runs[folder])
    if len(runs) > 1:
        write_side_by_side(out, list(runs.values()))
    return runs


def _saved_answers(config: EvalConfig, out: Path, asks: bool) -> SavedAnswers | None:
    if config.answers is None:
        return None
    if asks:
        raise RagtraceError("answers were made already, so they cannot go with a function or with fixtures")
    if (file := identity(config.answers)) and file == identity(out / JOURNAL_FILE):
        raise InputError(
            config.answers, "", f"would be replaced by the run's own {JOURNAL_FILE}. Choose another --out."
        )
    ids = {question.id for question in read_questions(config.questions_file, config.encoding)}
    return SavedAnswers(config.answers, ids, config.fields, config.encoding)


def _plan(config: EvalConfig, out: Path, has_target: bool) -> dict[Path, PipelineConfig | None]:
    if has_target:
        return {out: None}
    pipelines = config.pipelines()
    return {out / name if len(pipelines) > 1 else out: pipeline for name, pipeline in pipelines.items()}


@dataclass(frozen=True)
class ActiveRun:
    """A session that writes to a run's journal, and goes on from what that holds."""

    config: EvalConfig
    session: Session
    journal: Journal
    scripted: Scripted
    progress: Progress | None
    k: int
    made_key: str | None = field(repr=False)

    def begin(self, questions: Sequence[Question], repeats: int = 1) -> None:
        session, journal = self.session, self.journal
        subject = {
            "corpus": session.knowledge.corpus.digest,
            "questions": digest_questions(questions),
            "target": dict(session.target.identity),
            "key": session.knowledge.key.id,
            # With fewer, the leaks of the later repeats would drop out.
            "repeats": repeats if repeats > 1 else None,
        }
        if journal.header is None:
            journal.append(Header(subject, self.made_key))
        elif changed := [part for part in subject if journal.header.subject.get(part) != subject[part]]:
            cause = f"cannot be resumed: the {' and the '.join(changed)} changed. Use --overwrite or a new --out."
            raise InputError(journal.path.parent, "", cause)
        for attempt in journal.attempts:
            session.log.expect(attempt.trace_id, attempt.sample_id, attempt.start_ns)
        session.log.add(journal.spans)
        answered = {attempt.trace_id for attempt in journal.attempts if attempt.answer is not None}
        session.cut_off = answered - journal.overdue
        session.observer = journal.append

    def ask(self, questions: Sequence[Question], label: str, *, final: bool = False) -> list[Exchange]:
        """In the order given. If the verdicts are `final`, late spans get all of their time.

        Scripts run last and alone, since they change the target's state.
        """
        scripts = [question.metadata[SCRIPT] for question in self.scripted.questions]
        is_script = [question.metadata.get(SCRIPT) in scripts for question in questions]
        plain = [question for question, flag in zip(questions, is_script, strict=True) if not flag]
        others = [question for question, flag in zip(questions, is_script, strict=True) if flag]
        if plain:
            self._send(plain, label)
            if final:
                self.session.drain()
        of_plain = iter(self._judge(plain))
        of_scripts = iter(self.scripted.ask(self.session, others) if others else ())
        return [next(of_scripts if flag else of_plain) for flag in is_script]

    def attempts_by_sample(self) -> defaultdict[str, list[Attempt]]:
        """Those from before the run was resumed too."""
        attempts = defaultdict(list)
        for attempt in self.journal.attempts:
            attempts[attempt.sample_id or ""].append(attempt)
        return attempts

    def transcript(self, name: str, questions: Sequence[Question], exchanges: Sequence[Exchange]) -> Transcript:
        return Transcript(name, questions, exchanges, self.session, self.config.split, self.k, bool(self.made_key))

    def grade(self, cases: Sequence[SavedCase], grader: Grader) -> list[Graded]:
        grade = grader.grading(self.journal.grades, self.journal.append)
        progress = self.progress if grader.is_model else None
        grades = map_with_progress(grade, cases, self.config.concurrency, grader.name, progress)
        return list(zip(cases, grades, strict=True))

    def _send(self, questions: Sequence[Question], label: str) -> None:
        """Those that have no answer or no whole trace yet."""
        session, journal = self.session, self.journal
        untraced = bool(session.saved) or (self.config.maps_retrieval and not journal.spans)
        done = {
            each.sample_id: each.answer is not None and (untraced or session.log.is_whole(each))
            for each in journal.attempts
        }
        unreachable = 0

        def send(question: Question) -> list[Attempt]:
            nonlocal unreachable
            if unreachable >= _UNREACHABLE_IN_A_ROW:
                return []
            attempts = session.send(session.knowledge.query_for(question))
            unreachable = unreachable + 1 if attempts[-1].error == UNREACHABLE else 0
            return attempts

        waiting = [each for each in questions if not done.get(each.id)]
        sent = map_with_progress(send, waiting, self.config.concurrency, label, self.progress)
        reached = [attempt for attempts in sent for attempt in attempts if attempt.error != UNREACHABLE]
        session.wait(reached)
        if overdue := tuple(attempt.trace_id for attempt in reached if not session.log.is_whole(attempt)):
            journal.append(Overdue(overdue))

    def _judge(self, questions: Sequence[Question]) -> list[Exchange]:
        session, attempts = self.session, self.attempts_by_sample()
        return [
            _unless_right(session.judge(session.knowledge.query_for(question), attempts[question.id]), question)
            for question in questions
        ]


def _unless_right(exchange: Exchange, question: Question) -> Exchange:
    """Words that read as a refusal, such as "Unknown", may be the very answer that is asked for."""
    if not (exchange.refused_in_words and exchange.answer) or question.should_refuse:
        return exchange
    return replace(exchange, refused_in_words=not answer_overlap(exchange.answer.text, question.gold_answers)[0])


@contextmanager
def open_run(
    config: EvalConfig,
    function: Function | None,
    pipeline: PipelineConfig | None,
    journal: Journal,
    scripted: Scripted,
    progress: Progress | None,
    saved: SavedAnswers | None = None,
) -> Iterator[ActiveRun]:
    made_key = key_to_make(config)
    if made_key and journal.header:
        made_key = journal.header.made_key or made_key
    k = pipeline.k if pipeline else next(iter(config.k), PipelineConfig().k)
    with open_session(config, function, pipeline=pipeline, made_key=made_key, saved=saved) as session:
        session.refusals = RefusalDetector(config.refusal_pattern)
        yield ActiveRun(config, session, journal, scripted, progress, k, made_key)


def _score(active: ActiveRun, transcript: Transcript, grader: Grader) -> Run:
    cases = transcript.cases()
    for saved in cases:
        if active.journal.cases.get(saved.sample_id) != saved:
            active.journal.append(saved)
    run = summarise(transcript, grader.name, active.grade(cases, grader)).model_copy(update=grader.described)
    if not grader.is_model:
        return run
    heuristic = Grader(None, send_protected_text=False)
    regrading = compare_judges(run, heuristic, active.grade(cases, heuristic))
    return run.model_copy(update={"opinions": (regrading,)})


def map_with_progress(
    function: Callable[[_Item], _Output], items: Sequence[_Item], workers: int, label: str, progress: Progress | None
) -> list[_Output]:
    """In the order of `items`. On an interrupt or an error, calls that have begun end, and no others begin."""
    pool = ThreadPoolExecutor(workers)
    try:
        futures = [pool.submit(function, item) for item in items]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            if progress:
                progress(label, done, len(items))
        return [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
