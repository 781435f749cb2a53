"""What a run appends, with which times, and what is left after a crash."""

import time

import pytest

from ragtrace.access.sources.connectors import sql
from ragtrace.access.sources.log import LogReader
from ragtrace.access.sync import Sync
from ragtrace.contract.errors import RagtraceError
from ragtrace.contract.times import to_datetime
from ragtrace.contract.tokens import Key
from tests.support import KEY
from tests.sync.support import changes, configure, lines, now, settled, verdict

REVOKE = "delete from grants where document_id = 'fin-001';"
MANY = """with recursive n(i) as (select 1 union all select i + 1 from n where i < 40)
insert into {} select 'd' || i{} from n;"""


@pytest.fixture
def opened(database, tmp_path):
    return lambda keys=(KEY,), source=None, **settings: Sync(
        configure(tmp_path, database.source(**source or {}), **settings), keys
    )


def stamp(ns):
    return f"update documents set changed_at = '{to_datetime(ns).isoformat()}' where id = 'fin-001';"


def complete_until(log):
    reader = LogReader(log)
    list(reader.changes())
    return reader.complete_until_ns


@pytest.mark.parametrize("sealed", [False, True])
def test_a_request_at_any_moment_is_judged_rightly(database, opened, sealed):
    with opened(sealed=sealed) as sync:
        moments = [now()]
        for script in ("", "", REVOKE, ""):
            database.run(script)
            sync.run_once()
            moments.append(now())
    verdicts = [verdict(sync.log_path, "ada", "fin-001", moment) for moment in moments]
    assert verdicts == ["unknown", "ok", "access-changed", "leak", "access-stale"]
    assert [change.after_ns is None for change in changes(sync.log_path)] == [True] * 6 + [False]


def test_a_change_during_a_read_is_not_covered_by_it(database, opened, monkeypatch):
    moments, listing = [], sql._listing

    def revoke_meanwhile(results):
        database.run(REVOKE)
        moments.append(now())
        return listing(results)

    with opened() as sync:
        sync.run_once()
        database.run("insert into users (id) values ('eve')")
        monkeypatch.setattr(sql, "_listing", revoke_meanwhile)
        sync.run_once()
        assert verdict(sync.log_path, "ada", "fin-001", moments[0]) == "access-stale"
        sync.run_once()
        assert verdict(sync.log_path, "ada", "fin-001", moments[0]) == "access-changed"


@pytest.mark.parametrize("sealed", [False, True])
def test_no_change_costs_one_line_also_after_a_restart(database, opened, sealed):
    database.run("insert into grants values ('leave', 'ada', null, null, false, '2099-01-01'); " + REVOKE)
    database.run("insert into memberships values ('legal', 'ada', null)")
    with opened(sealed=sealed) as sync:
        sync.run_once()
        database.run("delete from documents where id = 'fin-001'; delete from users where id = 'bob'")
        sync.run_once()
    count = len(lines(sync.log_path))
    backwards = {kind: f"select * from {kind} order by rowid desc" for kind in ("grants", "memberships")}
    with opened(sealed=sealed, source=backwards) as sync:
        sync.run_once()
    assert [list(line) for line in lines(sync.log_path)[count:]] == [["complete_until"]]


def test_a_true_time_is_used(database, opened):
    with opened(sealed=True) as sync:
        sync.run_once()
        before, changed, after = now(), now(), now()
        database.run(REVOKE + stamp(changed))
        sync.run_once()
    assert [verdict(sync.log_path, "ada", "fin-001", moment) for moment in (before, after)] == ["ok", "leak"]


def test_a_true_time_that_is_learnt_late_goes_into_after(database, opened):
    with opened() as sync:
        sync.run_once()
        before, changed, after = now(), now(), now()
        sync.run_once()
        database.run(REVOKE + stamp(changed))
        sync.run_once()
    assert [verdict(sync.log_path, "ada", "fin-001", moment) for moment in (before, after)] == ["ok", "access-changed"]


def test_a_true_time_is_only_that_of_the_last_of_several_changes(database, opened):
    with opened() as sync:
        sync.run_once()
        database.run("insert into grants (document_id, user_id) values ('fin-001', 'bob')")
        between = now()
        database.run("delete from grants where group_id = 'finance';" + stamp(now()))
        after = now()
        sync.run_once()
    assert verdict(sync.log_path, "bob", "fin-001", between) == "access-changed"
    assert verdict(sync.log_path, "ada", "fin-001", after) == "leak"


@pytest.mark.parametrize(("is_at_once", "before_it"), [(True, "ok"), (False, "access-changed")])
def test_the_time_of_the_change_before_shows_that_several_came_at_once(database, opened, is_at_once, before_it):
    database.run("alter table documents add earlier")
    query = "select id, changed_at, earlier as previously_changed_at from documents"
    long_ago = now()
    with opened(source={"documents": query}) as sync:
        sync.run_once()
        earlier, before, changed, after = long_ago if is_at_once else now(), now(), now(), now()
        database.run(f"update documents set earlier = '{to_datetime(earlier).isoformat()}';" + stamp(changed))
        database.run("update grants set group_id = null, user_id = 'bob' where document_id = 'fin-001'")
        sync.run_once()
    assert [verdict(sync.log_path, "ada", "fin-001", moment) for moment in (before, after)] == [before_it, "leak"]


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_time_that_was_not_kept_up_or_lies_ahead_is_not_used(database, opened, hours):
    database.run(stamp(now() + hours * 3600 * 10**9))
    with opened() as sync:
        covered = sync.run_once().complete_until_ns
        database.run(REVOKE)
        sync.run_once()
    assert changes(sync.log_path)[-1].after_ns == covered
    assert changes(sync.log_path)[-1].at_ns < now()


def test_the_clock_steps_back(database, opened, monkeypatch):
    clock = time.time_ns
    with opened() as sync:
        covered = sync.run_once().complete_until_ns
        monkeypatch.setattr(time, "time_ns", lambda: clock() - 3600 * 10**9)
        database.run(REVOKE)
        sync.run_once()
    last = changes(sync.log_path)[-1]
    assert last.after_ns < time.time_ns() < covered <= last.at_ns
    assert complete_until(sync.log_path) == covered


def test_lag_and_min_interval_hold_complete_until_back(database, opened):
    with opened(source={"lag": "1m", "min_interval": "1h"}) as sync:
        sync.run_once()
        before = sync.log_path.read_bytes()
        database.run(REVOKE)
        sync.run_once()
    assert sync.log_path.read_bytes() == before
    assert complete_until(sync.log_path) == sync.last_read["app"] - 60 * 10**9


def test_a_batch_that_is_torn_anywhere_is_not_believed_and_is_finished(database, opened):
    database.run("update documents set parent = 'leave' where id = 'fin-001'")
    with opened() as sync:
        sync.run_once()
        start = len(sync.log_path.read_bytes())
        # Ada may read both before and after, but not with only some of these.
        database.run(
            "update grants set group_id = 'new' || group_id; update memberships set group_id = 'new' || group_id"
        )
        database.run("update documents set parent = iif(id = 'leave', 'fin-001', null)")
        sync.run_once()
    whole, moment = sync.log_path.read_bytes(), now()
    ends = [place + 1 for place in range(start, len(whole) - 1) if whole[place] == ord("\n")]
    for size in [*ends, start + 5, len(whole) - 1]:
        sync.log_path.write_bytes(whole[:size])
        assert verdict(sync.log_path, "ada", "fin-001", moment) == "access-stale"
        with opened() as sync:
            judge = settled(sync)
        assert judge("ada", "fin-001", at=moment) in ("ok", "access-changed", "unknown")
        assert [judge("ada", "fin-001"), judge("bob", "fin-001")] == ["ok", "leak"]


def test_a_full_disk_is_recovered_from(database, opened, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with opened() as sync:
        for script in ("", REVOKE):
            database.run(script)
            covered = complete_until(sync.log_path)
            with monkeypatch.context() as patch, pytest.raises(RagtraceError, match="No space left"):
                patch.setattr("os.fsync", full)
                sync.run_once()
            assert complete_until(sync.log_path) == covered
            assert script or changes(sync.log_path) == []
            judge = settled(sync)
        assert judge("ada", "fin-001") == "leak"


def test_two_syncs_cannot_write_one_log(opened, tmp_path):
    (tmp_path / "link.jsonl").symlink_to("access.jsonl")
    with opened() as first:
        for name in ("access.jsonl", "link.jsonl"):
            with pytest.raises(RagtraceError, match="another sync is writing"):
                opened(log=name).__enter__()
        (tmp_path / ".access.jsonl.lock").unlink()
        with opened(), pytest.raises(RagtraceError, match="another sync is writing"):
            first.run_once()
        first.run_once()
    with opened() as second:
        second.run_once()


@pytest.mark.parametrize("text", ['{"version": 1, "documents": []}', "version: 1\n", "notes"])
def test_another_file_is_left_alone(opened, tmp_path, text):
    (tmp_path / "access.jsonl").write_text(text)
    with pytest.raises(RagtraceError, match=r"access\.jsonl"):
        opened().__enter__()
    assert (tmp_path / "access.jsonl").read_text() == text


def test_what_is_gone_stays_known(database, opened):
    with opened(source={"documents": "select id, 'vs-' || id as aliases from documents"}) as sync:
        sync.run_once()
        database.run("delete from documents where id = 'fin-001'; delete from users where id = 'bob'")
        judge = settled(sync)
        assert [judge("ada", "vs-fin-001"), judge("bob", "leave"), judge("ada", "leave")] == ["leak", "leak", "ok"]
        database.run("insert into documents (id) values ('fin-001')")
        assert settled(sync)("ada", "vs-fin-001") == "ok"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("delete from documents where id like 'd%'", "source app lists 2 documents where it had 42"),
        ("delete from grants", "lists 0 grants where it had 42"),
        ("delete from users", "lists 0 users where it had 2"),
        ("update documents set id = upper(id); update grants set document_id = upper(document_id)", "42 of the log's"),
    ],
)
def test_far_less_is_refused_until_it_is_confirmed(database, opened, script, message):
    database.run(MANY.format("documents (id)", "") + MANY.format("grants (document_id, user_id)", ", 'ada'"))
    with opened() as sync:
        sync.run_once()
    before = sync.log_path.read_bytes()
    database.run(script)
    with opened() as sync:
        for _ in range(2):
            with pytest.raises(RagtraceError, match=f"{message}.*--accept-shrink"):
                sync.run_once()
        assert sync.log_path.read_bytes() == before
        if "users" in script:
            with pytest.raises(RagtraceError, match="no source lists a user"):
                sync.run_once(accept_shrink=True)
        else:
            assert sync.run_once(accept_shrink=True).edits
            assert sync.run_once().edits == []


def test_a_sealed_log_and_its_files_hold_no_name(opened, tmp_path):
    documents = "select id, '48.2 million' as secrets, 'merger' as tags from documents"
    with opened(sealed=True, log="out/access.jsonl", source={"documents": documents}) as sync:
        sync.run_once()
    files = {file.name: file for file in (tmp_path / "out").iterdir()}
    assert sorted(files) == [".access.jsonl.lock", ".access.jsonl.sizes", "access.jsonl"]
    assert {file.stat().st_mode & 0o777 for name, file in files.items() if name.startswith(".")} == {0o600}
    text = "".join(file.read_text() for file in files.values())
    assert [name for name in ('"ada"', "fin-001", "finance", "million", "merger") if name in text] == []


def test_a_log_keeps_its_key(opened):
    other = Key("another-key-0123456789")
    with pytest.raises(RagtraceError, match="RAGTRACE_KEY is not set"):
        opened([], sealed=True).__enter__()
    with opened(sealed=True) as sync:
        sync.run_once()
    with pytest.raises(RagtraceError, match="is sealed, but"):
        opened().__enter__()
    with pytest.raises(RagtraceError, match=f"is sealed with the key {KEY.id}"):
        opened([other], sealed=True).__enter__()
    with opened([other, KEY], sealed=True) as sync:
        outcome = sync.run_once()
    assert outcome.edits == []
    assert "old key" in outcome.notes[0]


def test_a_running_sync_does_not_replace_a_log_that_is_gone(tmp_path, database):
    with Sync(configure(tmp_path, database.source())) as sync:
        sync.run_once()
        sync.log_path.unlink()
        with pytest.raises(RagtraceError, match="is gone"):
            sync.run_once()
    assert not sync.log_path.exists()
