"""Finds and starts a PostgreSQL with pgvector, and sets up the example's database in it."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from socket import create_server
from typing import Any, NamedTuple

import psycopg
from assistant.models import embed
from psycopg.sql import SQL, Identifier
from sqlalchemy import make_url

HERE = Path(__file__).parent
DATABASE = "ragtrace_example"
_NOT_FOUND = """No PostgreSQL with pgvector was found. Either install one and put its programs on PATH, as with
    conda install --channel conda-forge postgresql pgvector
or set EXAMPLE_POSTGRES_URL to a superuser's URL of a server that has pgvector."""


class Urls(NamedTuple):
    owner: str
    service: str
    sync: str


@contextmanager
def private_server() -> Iterator[str]:
    """Gives a superuser's URL. The server listens on loopback, and its files go when it stops."""
    programs, password = _programs(), secrets.token_hex(16)
    with create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="ragtrace-example-") as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL, "check": True}
        Path(folder, "password").write_text(password)
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            options["user"] = "nobody"
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, "nobody")
        login = ["--username=owner", "--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run([programs / "initdb", "data", *login, "--encoding=UTF8", "--no-locale", "--no-sync"], **options)
        control = [str(programs / "pg_ctl"), "--pgdata=data", "--log=server.log"]
        subprocess.run([*control, "start", f"--options=-h 127.0.0.1 -p {port} -k ''"], **options)
        try:
            yield f"postgresql://owner:{password}@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([*control, "stop"], **options)


def _programs() -> Path:
    for folder in [*os.get_exec_path(), *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)]:
        if initdb := shutil.which("initdb", path=folder):
            programs = Path(initdb).resolve().parent
            if (programs / "pg_config").exists():
                shared = subprocess.check_output([programs / "pg_config", "--sharedir"], text=True).strip()
                if Path(shared, "extension/vector.control").exists():
                    return programs
    raise SystemExit(_NOT_FOUND)


def create_database(server_url: str) -> Urls:
    """Makes the example's database afresh, with its sample data and its index."""
    owner = make_url(server_url).set(database=DATABASE)
    urls = [owner]
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(SQL("drop database if exists {} with (force)").format(Identifier(DATABASE)))
        server.execute(SQL("create database {}").format(Identifier(DATABASE)))
        # The service is subject to row-level security. Sync is not, since it must see every row.
        for role, rights in (("assistant_service", "nobypassrls"), ("assistant_sync", "bypassrls")):
            password = secrets.token_hex(16)
            server.execute(SQL("drop role if exists {}").format(Identifier(role)))
            server.execute(SQL("create role {} login {} password {}").format(Identifier(role), SQL(rights), password))
            urls.append(owner.set(username=role, password=password))
    made = Urls(*(url.render_as_string(hide_password=False) for url in urls))
    with psycopg.connect(made.owner) as database:
        for script in ("schema.sql", "sample-data.sql"):
            database.execute((HERE / script).read_bytes())
        for doc_id, body in database.execute("select id, body from documents where body is not null").fetchall():
            for position, text in enumerate(body.split("\n\n")):
                database.execute("insert into chunks values (%s, %s, %s, %s)", (doc_id, position, text, embed(text)))
    return made
