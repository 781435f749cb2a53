"""python -m benchmarks.korean: the reference pipeline's keyword search in Korean, beside plain BM25.

Each section of two Debian manuals is a document without a title, and its heading is the query that should find it.
"""

import html
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from rank_bm25 import BM25Okapi

from benchmarks.bench import Bench
from benchmarks.processes import ROOT
from benchmarks.texts import unpacked
from ragtrace.access import read_corpus
from ragtrace.contract.rates import rate
from ragtrace.pipeline import Pipeline, PipelineConfig
from ragtrace.testing import capture

_K = 3
_MANUALS = {
    "installation-guide-amd64": "usr/share/doc/installation-guide-amd64/ko",
    "debian-faq-ko": "usr/share/doc/debian/FAQ/ko",
}
_HEADING = re.compile(r'<h\d class="title".*?>(.*?)</h\d>', re.DOTALL)
_PARAGRAPH = re.compile(r"<p\b[^>]*>(.*?)</p>", re.DOTALL)
# A cross-reference quotes another section's heading, and so its query.
_REFERENCE = re.compile(r'<a class="xref".*?</a>', re.DOTALL)
_HANGUL = re.compile("[가-힣]")

_Sections = dict[str, list[str]]


def sections(folder: Path) -> _Sections:
    """The paragraphs under each heading, without those that were left untranslated."""
    found: _Sections = {}
    for page in sorted(folder.glob("*.html")):
        parts = _HEADING.split(_REFERENCE.sub("", page.read_text("utf-8")))
        for heading, body in zip(parts[1::2], parts[2::2], strict=True):
            texts = map(_plain, _PARAGRAPH.findall(body))
            if korean := [text for text in texts if 3 * len(_HANGUL.findall(text)) > len(text)]:
                found.setdefault(re.sub(r"^[\dA-F.]+\.\s", "", _plain(heading)), []).extend(korean)
    return found


def _plain(markup: str) -> str:
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _pairs(text: str) -> list[str]:
    runs = re.findall(r"[가-힣]+|[^\W가-힣]+", text.lower())
    cut = (re.findall("(?=(..))", run) if _HANGUL.match(run) and len(run) > 1 else [run] for run in runs)
    return [piece for pieces in cut for piece in pieces]


def plain_hits(manual: _Sections, queries: list[str], tokenize: Callable[[str], list[str]]) -> int:
    owners = [heading for heading, texts in manual.items() for _ in texts]
    index = BM25Okapi([tokenize(text) for texts in manual.values() for text in texts])
    return sum(query in index.get_top_n(tokenize(query), owners, _K) for query in queries)


def pipeline_hits(manual: _Sections, queries: list[str], folder: Path) -> int:
    ids = {heading: str(number) for number, heading in enumerate(manual)}
    for heading, texts in manual.items():
        (folder / f"{ids[heading]}.md").write_text("---\ntitle: '-'\n---\n" + "\n\n".join(texts), "utf-8")
    with capture() as captured:
        pipeline = Pipeline(read_corpus(folder), PipelineConfig(k=_K), captured.recorder())
        return sum(ids[query] in {source.doc_id for source in pipeline.ask(query).sources} for query in queries)


def main(work: Annotated[Path, typer.Option(help="Holds the packages.")] = ROOT / ".tools/benchmarks") -> None:
    bench = Bench(work.resolve())
    print(
        "| manual | queries | plain BM25, words | plain BM25, character pairs | the pipeline |\n|---|--:|--:|--:|--:|"
    )
    for package, inside in _MANUALS.items():
        manual = sections(unpacked(bench, package) / inside)
        queries = list(filter(_HANGUL.search, manual))
        hits = [plain_hits(manual, queries, tokenize) for tokenize in (_words, _pairs)]
        with bench.scratch() as folder:
            hits.append(pipeline_hits(manual, queries, folder))
        recalls = (rate(hit, len(queries)) for hit in hits)
        cells = (f"{each.value:.2f} ({each.low:.2f} to {each.high:.2f})" for each in recalls)
        print(f"| `{package}` | {len(queries)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
