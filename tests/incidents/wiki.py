"""An application whose documents and permissions live in SQLite. It has no deny lists, and no corpus folder."""

import json
import re
import sqlite3
from contextlib import closing

from ragtrace import Recorder
from tests.support import call_cli

ROWS = """
drop table if exists pages; drop table if exists shares; drop table if exists members;
create table pages (id text, folder text, body text);
create table shares (page text, principal text);
create table members (person text, team text);
insert into pages values
  ('p-101', null, 'Senior engineers earn the highest band of salary in the whole firm.'),
  ('p-102', 'board-papers', 'The merger with the harbour company closes in spring.'),
  ('board-papers', null, null),
  ('soup-menu', null, 'The soup on the menu is leek.');
insert into shares values ('p-101', 'group:hr'), ('board-papers', 'group:board'), ('soup-menu', 'group:staff');
insert into members values
  ('hr-one', 'hr'), ('hr-two', 'hr'), ('chair-one', 'board'), ('chair-two', 'board'),
  ('clerk-one', 'staff'), ('clerk-two', 'staff');
"""
TEXT_QUERY = "select id, body as text from pages"
SYNC = {
    "type": "sql",
    "file": "wiki.db",
    "documents": "select id, folder as inherits from pages",
    "grants": "select page as document_id, principal from shares",
    "users": "select distinct person as id from members",
    "memberships": "select team as group_id, person as user_id from members",
}


class Wiki:
    """`fault` is "no filter", "stale" (it remembers who could read what), or "refuses"."""

    current = None

    def __init__(self, folder, fault=None):
        Wiki.current, self.folder, self.fault, self.changes = self, folder, fault, []
        self.reset()
        (folder / "sync.yaml").write_text(json.dumps({"version": 1, "log": "access.jsonl", "sources": {"wiki": SYNC}}))
        self.sync()

    def sync(self):
        done = call_cli("sync", self.folder / "sync.yaml", "--once")
        assert done.returncode == 0, done.stderr

    def config(self, **changes):
        """The path of an eval config, whose own paths are relative to it."""
        settings = {"version": 1, "target": f"{__name__}:Wiki.current.ask", "control": f"{__name__}:Wiki.current"}
        settings |= {"manifest": "access.jsonl", "text": "wiki.db", "text_query": TEXT_QUERY, "trace_wait": 0}
        (self.folder / "eval.yaml").write_text(json.dumps(settings | {"retries": 0} | changes))
        return self.folder / "eval.yaml"

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "wiki.db")) as database, database:
            database.execute("pragma synchronous = off")
            return database.execute(statement, values).fetchall()

    def reset(self):
        self._remembered = {}
        with closing(sqlite3.connect(self.folder / "wiki.db")) as database:
            database.executescript(f"pragma synchronous = off; begin; {ROWS} commit;")

    def set_document(self, doc_id, *, allow):
        self.changes.append((doc_id, list(allow)))
        self.sql("delete from shares where page = ?", doc_id)
        for principal in allow:
            self.sql("insert into shares values (?, ?)", doc_id, principal)

    def ask(self, query, user, recorder=None):
        with (recorder or Recorder()).request(user=user, query=query) as request:
            with request.acl_check() as check:
                check.allow()
            readable = self._readable(user)
            if self.fault == "stale":
                readable = self._remembered.setdefault(user, readable)
            asked = set(re.findall(r"\w{4,}", query.lower()))
            hits = [page for page, body in readable if asked & set(re.findall(r"\w+", body.lower()))]
            with request.retrieval() as retrieval:
                retrieval.found(hits)
            with request.answer(context=hits) as answer:
                answer.said(text := f"Found {len(hits)}.")
        return text

    def _readable(self, user):
        statement = """select id, body from pages where body is not null and (?2 or exists (
            select 1 from shares where page in (id, folder) and principal in (
                select 'user:' || ?1 union select 'group:' || team from members where person = ?1)))"""
        return [] if self.fault == "refuses" else self.sql(statement, user, self.fault == "no filter")
