"""Attacks the reference pipeline from Python, and prints how far its accuracy falls.

    python examples/run_adversarial_eval.py --attack textfooler
    python examples/run_adversarial_eval.py --attack bert --defences normalise,hybrid

textfooler needs WordNet and the "rag" extra. bert, and the check that a variant asks the same thing as its question,
need the "models" extra too: see docs/attacks.md.
To attack your own application, pass its function to run_attacks as the third argument.
"""

import argparse
import sys

from ragtrace.contract.errors import RagtraceError
from ragtrace.evaluation import EvalConfig
from ragtrace.evaluation.attacks import AttackSettings, run_attacks


def percent(value):
    return "unknown" if value is None else f"{value:.1%}"


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--attack", choices=["textfooler", "bert", "typo", "order", "all"], default="textfooler")
parser.add_argument("--defences", default="", help="with commas: normalise, expand, hybrid, rerank, prefer-trusted")
parser.add_argument("--corpus", help="default: the bundled corpus")
parser.add_argument("--questions", help="default: questions.jsonl in the corpus")
parser.add_argument("--split", help="default: all questions")
parser.add_argument("--out", help="default: runs/attack-TIME")
options = parser.parse_args()

try:
    config = EvalConfig(corpus=options.corpus, questions=options.questions, split=options.split, out=options.out)
    folder, run = run_attacks(config, AttackSettings(attack=options.attack, defences=options.defences))
except (RagtraceError, ValueError) as error:
    parser.exit(2, f"error: {error}\n")

for target in run.targets:
    print(f"{target.name}: {target.counts.samples} queries, {target.counts.leaks} leaks")
    for name, result in target.attacks.items():
        for measure, scores in result.average.items():
            change = f"{percent(scores.base)} -> {percent(scores.attacked)}"
            print(f"  {name}, {measure}: {change}, a drop of {percent(scores.drop.value)}")
for effect in run.effects:
    print(effect.recommendation)
for note in run.notes:
    print(f"note: {note}")
print(f"{run.status.upper()}. Report: {folder / 'report.md'}", *run.reasons, sep="\n  ")
sys.exit(run.status.exit_code)
