"""MLflow and Phoenix, each in its own virtual environment, with SQLite and their telemetry off."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.bench import say
from benchmarks.processes import Command, run
from ragtrace.contract.errors import RagtraceError

# Always free, since a peer has a network namespace to itself.
PORT = 5000


@dataclass(frozen=True)
class Peer:
    """`{folder}` in a variable stands for the folder that holds the peer's data."""

    name: str
    package: str
    version: str
    arguments: str
    variables: dict[str, str]
    database: str
    headers: dict[str, str] = field(default_factory=dict)
    pins: tuple[str, ...] = ()

    def install(self, work: Path) -> None:
        environment = self._environment(work)
        if not (environment / "installed").exists():
            say(f"installing {self.package} {self.version} in {environment}")
            run([sys.executable, "-m", "venv", environment])
            run([environment / "bin/python", "-m", "pip", "install", f"{self.package}=={self.version}", *self.pins])
            (environment / "installed").touch()

    def command(self, work: Path) -> Command:
        return [self._environment(work) / "bin/python", "-m", *self.arguments.split()]

    def variables_for(self, folder: Path) -> dict[str, str]:
        return {name: value.format(folder=folder) for name, value in self.variables.items()}

    def stored_spans(self, folder: Path) -> int:
        """Asks the database: polling the peer's own API would slow its ingest."""
        with closing(sqlite3.connect(folder / self.database, timeout=60)) as connection:
            return int(connection.execute("SELECT count(*) FROM spans").fetchone()[0])

    def stored_bytes(self, folder: Path) -> int:
        """Pages in use, so neither the write-ahead log nor free space counts against the peer."""
        query = "SELECT (page_count - freelist_count) * page_size FROM {}"
        tables = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        with closing(sqlite3.connect(folder / self.database, timeout=60)) as connection:
            return int(connection.execute(query.format(tables)).fetchone()[0])

    def _environment(self, work: Path) -> Path:
        return work / "peers" / f"{self.package}-{self.version}"

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


_MLFLOW = Peer(
    "MLflow",
    "mlflow",
    "3.18.2",
    f"mlflow server --host 127.0.0.1 --port {PORT} --workers 1",
    {
        "MLFLOW_BACKEND_STORE_URI": "sqlite:///{folder}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        # Its job runners would take processor time from ingest.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    },
    "mlflow.db",
    {"x-mlflow-experiment-id": "0"},
)
_PHOENIX = Peer(
    "Phoenix",
    "arize-phoenix",
    "20.26.1",
    "phoenix.server.main serve",
    {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(PORT),
        "PHOENIX_WORKING_DIR": "{folder}",
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    },
    "phoenix.db",
    # It imports LoggingHandler, which 1.46 no longer has.
    pins=("opentelemetry-sdk<1.46",),
)
PEERS = {peer.name: peer for peer in (_MLFLOW, _PHOENIX)}


def chosen_peers() -> list[Peer]:
    """All, or those that the variable BENCHMARK_PEERS names, with commas between them."""
    names = os.environ.get("BENCHMARK_PEERS", ",".join(PEERS)).split(",")
    if unknown := set(names) - PEERS.keys():
        raise RagtraceError(f"BENCHMARK_PEERS: there is no peer {min(unknown)!r}. The peers are {', '.join(PEERS)}.")
    return [PEERS[name] for name in names]


def isolated(command: Command) -> Command:
    """In a new network namespace that has only loopback. Phoenix binds its gRPC port to every interface."""
    ip = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")
    if ip is None or shutil.which("unshare") is None:
        raise RagtraceError("the peers need `unshare` (util-linux) and `ip` (iproute2). Or pass --no-peers.")
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--net", *as_root, "sh", "-c", '"$0" link set lo up && exec "$@"', ip, *command]
