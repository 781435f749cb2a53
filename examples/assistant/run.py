"""Starts PostgreSQL, ragtrace's collector and the assistant, and stops them at Ctrl-C."""

import argparse
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socket import create_server
from urllib.request import ProxyHandler, build_opener

from postgres import HERE, create_database, private_server


def service_python(folder: Path) -> Path:
    """The service has an environment of its own, which holds the SDK and no other part of ragtrace."""
    python, marker = folder / "bin/python", folder / "installed"
    if not marker.exists():
        print("Installing the service's packages, once.", flush=True)
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, "--requirement", "requirements.txt"], cwd=HERE, check=True)
        marker.touch()
    return python


def kept_secret(path: Path) -> str:
    if not path.exists():
        path.write_text(secrets.token_urlsafe())
    return path.read_text().strip()


@contextmanager
def serving(command: list[str], port: int, route: str, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    try:
        create_server(("127.0.0.1", port)).close()
    except OSError:
        raise SystemExit(f"The port {port} is in use. Choose another: see --help.") from None
    # In a session of its own, so that Ctrl-C reaches only us, and the service stops before its collector does.
    process = subprocess.Popen(command, cwd=HERE, env=env, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        while not _answers(f"http://127.0.0.1:{port}{route}"):
            if process.poll() is not None:
                raise SystemExit(f"{command[2]} did not start.")
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        process.wait()


def _answers(url: str) -> bool:
    with suppress(OSError), build_opener(ProxyHandler({})).open(url):
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, default="runs/assistant", help="for the key, the store and the log")
    parser.add_argument("--port", type=int, default=8000, help="the assistant's")
    parser.add_argument("--collector-port", type=int, default=4318)
    options = parser.parse_args()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    state, collector = options.state.resolve(), f"http://127.0.0.1:{options.collector_port}"
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.copy(HERE / "sync.yaml", state)
    key, change_token = kept_secret(state / "key"), kept_secret(state / "change-token")

    with suppress(KeyboardInterrupt), ExitStack() as running:
        server = os.environ.get("EXAMPLE_POSTGRES_URL") or running.enter_context(private_server())
        urls = create_database(server)
        python, env = service_python(state / "venv"), os.environ | {"RAGTRACE_KEY": key}
        (state / "env").write_text(f"export RAGTRACE_KEY={key} EXAMPLE_DATABASE_URL={shlex.quote(urls.owner)}\n")

        serve = [sys.executable, "-m", "ragtrace", "serve", f"--store={state}/store", f"--sync={state}/sync.yaml"]
        serve += [f"--http-port={options.collector_port}"]
        settings = {"SYNC_DATABASE_URL": urls.sync, "RAGTRACE_CHANGE_TOKEN": change_token}
        processes = [running.enter_context(serving(serve, options.collector_port, "/healthz", env | settings))]

        uvicorn = [str(python), "-m", "uvicorn", "assistant.app:app", f"--port={options.port}", "--log-level=warning"]
        settings = {"DATABASE_URL": urls.service, "OTEL_EXPORTER_OTLP_ENDPOINT": collector}
        processes += [running.enter_context(serving(uvicorn, options.port, "/health", env | settings))]

        print(f"assistant  http://127.0.0.1:{options.port}/ask\nconsole    {collector}/")
        print(f"In another terminal, run `source {options.state / 'env'}`. Ctrl-C stops it all.", flush=True)
        while all(process.poll() is None for process in processes):
            time.sleep(0.5)
        raise SystemExit("A process stopped by itself.")


if __name__ == "__main__":
    main()
