"""Takes settings to a finished attack folder."""

import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from ragtrace._util.display import printable
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.times import format_time
from ragtrace.contract.verdicts import worst_status
from ragtrace.evaluation.attacks import models
from ragtrace.evaluation.attacks.assessment import assess, effect_of, measures_of
from ragtrace.evaluation.attacks.campaign import Campaign
from ragtrace.evaluation.attacks.files import OWN_FILES, QUERIES_FILE, write_attack_run
from ragtrace.evaluation.attacks.lineup import Lineup
from ragtrace.evaluation.attacks.settings import Arm, AttackSettings, plan_arms
from ragtrace.evaluation.attacks.summary import AttackedTarget, AttackRun
from ragtrace.evaluation.config import EvalConfig
from ragtrace.evaluation.folders import Journal, clear_results, refuse_used, spare_inputs, write_traces
from ragtrace.evaluation.grading import Grader
from ragtrace.evaluation.metrics import ATTACKS
from ragtrace.evaluation.runner import Progress, open_run
from ragtrace.evaluation.session import NO_SCRIPTS, Function, Scripted
from ragtrace.evaluation.status import check_metric_names
from ragtrace.gates import Policy, load_policy
from ragtrace.language.english import load_wordnet


def run_attacks(
    config: EvalConfig,
    settings: AttackSettings,
    function: Function | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    scripted: Scripted = NO_SCRIPTS,
) -> tuple[Path, AttackRun]:
    """The run's folder, and the run. `function` stands in for the config's target."""
    if config.answers or config.repeats > 1:
        raise RagtraceError("answers and repeats are for `ragtrace eval`: an attack asks a target each query once")
    questions = [*config.read_questions(), *scripted.questions]
    policy = load_policy(config.policy)
    check_metric_names(policy)
    grader = Grader(config.judge, config.send_protected_text)
    arms = plan_arms(config, settings, has_target=bool(function or config.target))
    out = config.out or Path("runs", time.strftime("attack-%Y%m%d-%H%M%S"))
    folders = [out / arm.name for arm in arms] if len(arms) > 1 else [out]
    if not (resume or overwrite):
        for folder in (out, *folders):
            refuse_used(folder, OWN_FILES)
    # Whatever is missing is missed now, and not after the first pipeline's run.
    lineup = Lineup(settings)
    if any(arm.pipeline and arm.pipeline.expand for arm in arms):
        load_wordnet()

    def attack(arm: Arm, folder: Path) -> AttackedTarget:
        with open_run(config, function, arm.pipeline, Journal(folder, fresh=not resume), scripted, progress) as active:
            spare_inputs(out, *folders, others=OWN_FILES)
            active.begin(questions)
            clear_results(out, folder, others=OWN_FILES)
            campaign = Campaign(active, settings.seed, f"{arm.name}: " if len(arms) > 1 else "")
            logs = campaign.run(questions, lineup.attacks)
        write_traces(folder, active.session.log.traces())
        return assess(arm, logs, active, settings, grader)

    targets = [attack(arm, folder) for arm, folder in zip(arms, folders, strict=True)]
    measures, measure = measures_of(grader)
    run = AttackRun(
        name=printable(out.resolve().name),
        status=worst_status(target.status for target in targets),
        reasons=tuple(f"{each.name}: {why}" if len(arms) > 1 else why for each in targets for why in each.reasons),
        notes=tuple(_notes(settings, lineup, arms, targets, policy)),
        created=format_time(time.time_ns()),
        ragtrace_version=version("ragtrace-otel"),
        seed=settings.seed,
        models=lineup.models,
        search=lineup.limits,
        judge=grader.name,
        judge_method=grader.method,
        judge_agreement=grader.agreement,
        measures=measures,
        measure=measure,
        targets=tuple(targets),
        effects=tuple(effect_of(targets[0], each, measure) for each in targets[1:] if settings.defences),
    )
    write_attack_run(out, run)
    return out, run


def _notes(
    settings: AttackSettings, lineup: Lineup, arms: Sequence[Arm], targets: Sequence[AttackedTarget], policy: Policy
) -> Iterator[str]:
    target = targets[0]
    yield from lineup.notes({name: result.unsupported for name, result in target.attacks.items()})
    for name in ATTACKS:
        if f"{name}_drop" in policy.eval_metrics and name not in settings.attack:
            yield f"The policy bounds {name}_drop, which was not checked: add {name} to --attack."
    if "entailment" in lineup.models:
        yield f"Some substitutions change the meaning in spite of the entailment model. Read some in {QUERIES_FILE}."
    if cut_short := sum(result.out_of_budget for each in targets for result in each.attacks.values()):
        yield f"The query budget cut {cut_short:,} of the searches short. A larger --query-budget may find more harm."
    pipelines = [arm.pipeline for arm in arms if arm.pipeline]
    if "textfooler" in settings.attack and any(pipeline.expand for pipeline in pipelines):
        where = "Judge it on bert." if "bert" in settings.attack else "Add bert to --attack, and judge it on that."
        yield f"Query expansion and textfooler both draw on WordNet, so its gain there proves little. {where}"
    encoder = models.embedding_setting(settings.similarity_model)
    if lineup.models and any(each.uses_embeddings and each.embedding == encoder for each in pipelines):
        yield "The retriever uses the encoder that keeps variants similar, which favours it. See --similarity-model."
    others = sorted({sample.language for sample in target.samples} - {"en"})
    if others and "typo" in settings.attack:
        yield f"typo makes keyboard slips in English only. {', '.join(others)} got look-alike or invisible characters."
