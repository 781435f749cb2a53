import pytest

from ragtrace.access import load_manifests
from ragtrace.access.sources.connectors import sql
from ragtrace.access.sync import Sync
from ragtrace.contract.errors import RagtraceError
from tests.support import KEY
from tests.sync.support import changes, configure, settled


@pytest.fixture
def opened(database, tmp_path):
    return lambda **settings: Sync(configure(tmp_path, database.source(**settings)), [KEY])


@pytest.mark.parametrize(
    ("script", "user", "verdict"),
    [
        ("", "ada", "ok"),
        ("", "bob", "leak"),
        ("", "eve", "unknown"),
        ("insert into memberships values ('finance', null, 'employee')", "bob", "ok"),
        ("insert into memberships values ('finance', 'eve', null)", "eve", "unknown"),
        ("update users set disabled = 1", "ada", "leak"),
        ("delete from grants where document_id = 'fin-001'", "ada", "leak"),
        ("update documents set parent = 'leave' where id = 'fin-001'", "bob", "ok"),
        ("update documents set parent = 'unlisted' where id = 'fin-001'", "bob", "unknown"),
        ("update grants set expires_at = '2099-01-01 00:00:00'", "ada", "ok"),
        ("update grants set expires_at = '2020-01-01 00:00:00'", "ada", "leak"),
        ("update grants set expires_at = 1600000000", "ada", "leak"),
        ("update grants set expires_at = 'next week'", "ada", "unknown"),
        ("insert into grants (document_id, user_id, deny) values ('fin-001', 'ada', true)", "ada", "leak"),
        ("insert into grants (document_id) values ('fin-001')", "bob", "unknown"),
        ("insert into grants (document_id) values ('fin-001')", "ada", "ok"),
        ("insert into grants (document_id, deny) values ('fin-001', true)", "ada", "unknown"),
    ],
)
def test_rows_become_access(database, opened, script, user, verdict):
    database.run(script)
    with opened() as sync:
        assert settled(sync)(user, "fin-001") == verdict


def test_a_link_for_one_group(database, opened):
    database.run("insert into grants (document_id, link_id, group_id) values ('fin-001', 'k7', 'employee')")
    database.run("insert into users (id) values ('eve')")
    with opened() as sync:
        judge = settled(sync)
    assert [judge("bob", "fin-001", ["k7"]), judge("bob", "fin-001")] == ["ok", "leak"]
    assert judge("eve", "fin-001", ["k7"]) == "leak"


def test_without_memberships_a_group_refuses_nobody(opened):
    with opened(memberships=None) as sync:
        assert settled(sync)("ada", "fin-001") == "unknown"


def test_numbers_lists_and_several_queries(opened):
    documents = (
        """select 7 as ID, '["a", "b"]' as aliases, 'Acme, Inc' as tenant, '100%' as secrets where 'a' like '%'"""
    )
    grants = ["select 7 as document_id, 'public' as principal", "select 7 as document_id, 42 as user_id"]
    with opened(documents=documents, grants=grants) as sync:
        sync.run_once()
    document = changes(sync.log_path)[-1].record
    assert (document.id, document.aliases, document.tenant) == ("7", ("a", "b"), ("Acme, Inc",))
    assert (document.allow, document.secrets) == (("public", "user:42"), ("100%",))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"users": "select id, 1 as disabeld from users"},
            "users: column disabeld: unknown column; did you mean disabled",
        ),
        ({"users": "select disabled from users"}, "needs a column id"),
        ({"users": "select id, id from users"}, "two columns id"),
        ({"users": "select 'ada' as id from users"}, "row 2, column id: is that of an earlier row"),
        ({"users": "select null as id"}, "row 1, column id: is empty"),
        ({"users": "select id, 'ada' as disabled from users"}, "row 1, column disabled: must be true or false"),
        ({"grants": "select document_id from grants"}, "needs a column principal or user_id"),
        ({"grants": "select * from shares"}, "the query grants: no such table: shares"),
        ({"documents": "select id, id as inherits from documents"}, "source app, document 1, inherits.*cycle"),
        ({"users": "delete from users returning id"}, "a query may only read"),
        ({"users": "pragma query_only = off"}, "a query may only read"),
        ({"users": "commit"}, "a query may only read"),
        ({"users": "select 1; delete from users"}, "one statement"),
        ({"users": "with recursive n(id) as (select 1 union all select id from n) select max(id) from n"}, "too long"),
        ({"file": "missing.db"}, "connecting: the file cannot be opened"),
    ],
)
def test_errors_name_the_place_and_quote_no_row(opened, settings, message):
    with opened(timeout="50ms", **settings) as sync, pytest.raises(RagtraceError, match=message) as raised:
        sync.run_once()
    assert "ada" not in raised.value.cause
    assert changes(sync.log_path) == []


def test_the_queries_share_one_snapshot(database, opened, monkeypatch):
    run = sql._Database._run

    def run_then_rename(*arguments):
        result = run(*arguments)
        if result.kind == "grants":
            database.run(
                "update grants set group_id = group_id || '2'; update memberships set group_id = group_id || '2'"
            )
        return result

    monkeypatch.setattr(sql._Database, "_run", run_then_rename)
    with opened() as sync:
        sync.run_once()
    records = {change.record.id: change.record for change in changes(sync.log_path)}
    assert (records["fin-001"].allow, records["ada"].groups) == (("group:finance",), ("finance",))


def test_a_revision_spares_the_queries(database, opened):
    database.run("create table revision as select 1 as number")
    with opened(revision="select number from revision") as sync:
        sync.run_once()
        database.run("update users set disabled = 1")
        assert sync.run_once().edits == []
        database.run("update revision set number = 2")
        assert len(sync.run_once().edits) == 2


@pytest.mark.parametrize(
    "url", ["hunter2", "nosuch://ada:hunter2@127.0.0.1/app", "postgresql://ada:hunter2@x:hunter2/a"]
)
def test_a_bad_url_is_not_shown(opened, monkeypatch, url):
    monkeypatch.setenv("DATABASE_URL", url)
    with pytest.raises(RagtraceError, match="source app: DATABASE_URL is not a URL") as raised:
        opened(file=None, url_env="DATABASE_URL").__enter__()
    assert "hunter2" not in str(raised.value)


def test_a_librarys_own_error_names_the_source_and_is_not_quoted(opened, monkeypatch):
    monkeypatch.setattr(sql, "_listing", lambda _: int("hunter2"))
    with opened() as sync, pytest.raises(RagtraceError, match=r"source app: unexpected ValueError at test_sql.py:\d+$"):
        sync.run_once()


@pytest.mark.parametrize("denied_on", ["fin-001", "leave"], ids=["the document", "its folder"])
@pytest.mark.parametrize(
    ("denied", "expected"), [("null, null", "unknown"), ("null, 'temps'", "unknown"), ("'ada', null", "ok")]
)
def test_a_denial_that_cannot_be_mapped_is_not_lifted_by_inheritance(database, tmp_path, denied_on, denied, expected):
    database.run(f"""
        update documents set parent = 'leave' where id = 'fin-001';
        update grants set group_id = null, user_id = 'bob';
        insert into grants (document_id, user_id, group_id, deny) values ('{denied_on}', {denied}, true);
    """)
    with Sync(configure(tmp_path, database.source(memberships=None)), [KEY]) as sync:
        assert settled(sync)("bob", "fin-001") == expected


def test_a_deleted_document_keeps_its_chunks(database, tmp_path):
    query = f"select id, '{'a' * 64}' as chunks from documents"
    with Sync(configure(tmp_path, database.source(documents=query)), [KEY]) as sync:
        sync.run_once()
        database.run("delete from documents where id = 'fin-001'; delete from grants where document_id = 'fin-001'")
        [edit] = sync.run_once().edits
    assert (edit.new.deleted, edit.new.chunks) == (True, ("a" * 64,))


def test_an_access_log_in_a_folder_is_read_under_any_log_name(database, tmp_path):
    (folder := tmp_path / "permissions").mkdir()
    (folder / "sync.log").write_text("started\n")
    with Sync(configure(tmp_path, database.source(), log="permissions/access.log"), [KEY]) as sync:
        sync.run_once()
    assert len(load_manifests([folder], [KEY]).logs) == 1
