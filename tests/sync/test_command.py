import re
import shutil
import subprocess
import sys

import pytest

from ragtrace.access.sync import Sync
from ragtrace.access.sync.config import load_config
from ragtrace.contract.errors import InputError, MissingExtraError, RagtraceError
from tests.support import COMMAND, KEY, ROOT, run_cli
from tests.sync.support import configure, now, verdict

FORMATS = ROOT / "tests/data/formats"
MANUAL = (ROOT / "docs/sync.md").read_text() + (ROOT / "docs/connectors.md").read_text()


def test_once_and_a_dry_run(database, tmp_path):
    documents = "select id, (select count(*) from grants) || ' million' as secrets from documents"
    config = configure(tmp_path, database.source(documents=documents), sealed=True, log="out/access.jsonl")
    with Sync(config, [KEY], dry_run=True) as sync:
        assert "+ user ada: groups +finance" in sync.run_once().difference()
    assert not (tmp_path / "out").exists()
    assert "2 documents, 2 groups, 2 users changed; complete until" in run_cli("sync", config, "--once").stdout

    database.run(
        "insert into grants (document_id, user_id) values ('leave', 'ada'); update users set disabled = id = 'bob'"
    )
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    with Sync(config, [KEY]):
        result = run_cli("sync", config, "--dry-run")
    assert result.stdout.splitlines()[:3] == [
        "~ user bob: disabled true",
        "~ document fin-001: secrets changed",
        "~ document leave: allow +user:ada; secrets changed",
    ]
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before


def test_on_an_interval_it_outlasts_a_failure(database, tmp_path):
    config = configure(tmp_path, database.source(), interval="20ms")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "sync", config], **pipes) as process:
        try:
            assert "2 documents" in process.stdout.readline()
            database.run("alter table users rename to people")
            assert "source app: the query users: no such table" in process.stderr.readline()
            database.run("update people set disabled = 1; alter table people rename to users")
            assert "2 users changed" in process.stdout.readline()
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_samples_open(database, tmp_path):
    assert list(load_config(FORMATS / "sync-v1.yaml")[1]) == ["app", "sharepoint", "drive", "fga"]
    config = configure(tmp_path, database.source())
    with Sync(config) as sync:
        sync.run_once()
    shutil.copy(FORMATS / "sync-sizes-v1.json", tmp_path / ".access.jsonl.sizes")
    with Sync(config) as sync, pytest.raises(RagtraceError, match="2 documents where it had 40"):
        sync.run_once()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "line 1"),
        ("type: sql", "type: oracle", "sources.app: must be a mapping whose type is one of drive, graph"),
        ("    users: select", "    user: select", "line 17.*did you mean users"),
        ("DATABASE_URL", "postgresql://ada:hunter2@db/app", "line 12.*name of an environment variable"),
        ("localhost:8080", "ada:hunter2@localhost", "with no password"),
        ("https://acme.sharepoint", "http://acme.sharepoint", "starts with https,"),
        ("{mail:lower}", "{upn}", r"ids.users must be a template that uses only \{id\}, \{mail\}"),
        ("{mail:lower}", "everyone", "ids.users must be a template"),
        ("{mail:lower}", "{mail.__class__}", "ids.users must be a template"),
        ("interval: 30s", "interval: 30", "line 5.*not a duration"),
        ("  app:", "  my/app:", "a source's name"),
        ("    certificate_env: GRAPH_CERTIFICATE\n", "", "needs either certificate_env or client_secret_env"),
    ],
)
def test_a_slip_in_the_configuration(tmp_path, old, new, message):
    (tmp_path / "sync.yaml").write_text((FORMATS / "sync-v1.yaml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message) as raised:
        load_config(tmp_path / "sync.yaml")
    assert "hunter2" not in str(raised.value)


def test_a_missing_secret_and_a_missing_extra(database, tmp_path, monkeypatch):
    config = configure(tmp_path, database.source(file=None, url_env="NO_SUCH_URL"))
    with pytest.raises(InputError, match="source app: the environment variable NO_SUCH_URL is not set"):
        Sync(config).__enter__()
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    with pytest.raises(MissingExtraError, match=r"\.\[sync\]"):
        Sync(config).__enter__()


def test_the_manuals_configurations_are_sound(tmp_path):
    for block in re.findall(r"```yaml\n(.*?)```", MANUAL, re.S):
        (tmp_path / "sync.yaml").write_text(block if "version:" in block else f"version: 1\nlog: a\nsources:\n{block}")
        assert load_config(tmp_path / "sync.yaml")[1]


def test_the_manuals_own_writer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.S)[1], script)
    moment = now()
    script["publish"]([])
    assert [verdict(tmp_path / "access.jsonl", user, "fin-001", moment) for user in ("ada", "bob")] == ["ok", "leak"]
