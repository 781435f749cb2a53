import re

from ragtrace.access import load_manifests
from tests.access.support import DECLARED, access, invoke, write
from tests.support import KEY, ROOT

PAGES = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("manifests", "access-log", "tables"))
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", PAGES, re.DOTALL)


def blocks(language):
    return [text for kind, text in BLOCKS if kind == language]


def test_the_manuals_examples_run_and_print_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (manifest, timed, _), (explained, moved) = blocks("yaml"), blocks("text")
    write(tmp_path, "manifest.yaml", manifest)
    write(tmp_path, "new.yaml", manifest.replace("deny: [user:acme-intern]", ""))
    assert invoke("manifest", "check", "--strict", "manifest.yaml").exit_code == 0
    assert invoke("manifest", "diff", "manifest.yaml", "new.yaml").stdout == moved
    assert invoke("why", "acme-intern", "fin-001", "-m", "manifest.yaml").stdout == explained
    write(tmp_path, "timed.yaml", f"version: 1\ndocuments:\n- id: a\n  {timed}")
    write(tmp_path, "access.jsonl", blocks("jsonl")[0])
    assert invoke("manifest", "check", "timed.yaml").exit_code == 0
    assert invoke("why", "ada", "fin-001", "-m", "access.jsonl").stdout.startswith("no: ")
    exec(blocks("python")[0], {})
    assert capsys.readouterr().out.startswith("no ")


def test_the_manuals_tables_yaml_is_the_sample():
    assert blocks("yaml")[2] == (DECLARED / "tables.yaml").read_text()


def test_the_manuals_tables_and_page_are_read(tmp_path):
    paths = [write(tmp_path, f"{number}.csv", text) for number, text in enumerate(blocks("csv"))]
    for path in [*paths, write(tmp_path, "corpus/a.md", blocks("markdown")[0]).parent]:
        assert access(load_manifests([path], [KEY]), "acme-analyst", "fin-001", "acme", ["finance"]) == "yes"
