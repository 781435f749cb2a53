"""Follows the README and the three pages of "Start here" in a fresh clone, as a reader would. Commit before you run it.

A `sh` block is run, and each line of a `text` block must be among what the block before it printed; `...` stands for
anything. A command that is meant to fail ends in `# exits with N`. Any other block is the file that its text names.
"""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import ROOT

ENV = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "RAGTRACE_", "OTEL_"))}
ENV |= {"PATH": "/opt/ragtrace-pgvector/bin" + os.pathsep + ENV["PATH"], "PYTHON": sys.executable}
ENV |= {"PIP_NO_COMPILE": "1"}
BREAK = "==== next block"


def script_and_outputs(page):
    lines, outputs = [], []
    for prose, kind, code in re.findall(r"(.*?)```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "text":
            outputs[-1] += code.splitlines()
        elif kind == "sh":
            code = re.sub(r"(?m)^(.*?) +# exits with (\d)$", r"code=0; \1 || code=$?; test $code = \2", code)
            waiting = "until grep -qs Ctrl-C running.log; do kill -0 $!; sleep 0.2; done; cat running.log"
            code = re.sub(r"(?m)^(.*?) +# keeps running$", rf"\1 >running.log 2>&1 & {waiting}", code)
            lines += [f"echo {BREAK}", code]
            outputs.append([])
        else:
            verb, name = re.findall(r"(Save|Add) (?:this|it) (?:as|to) `(.*?)`", prose)[-1]
            lines.append(f"printf %s {shlex.quote(code)} {'>' if verb == 'Save' else '>>'} {name}")
    return "\n".join(lines), outputs


def follow(page, folder):
    script, outputs = script_and_outputs(page)
    with open(folder.parent / "printed", "w+") as log:
        command = ["bash", "-eo", "pipefail", "-c", script]
        with subprocess.Popen(command, cwd=folder, env=ENV, stdout=log, stderr=log, start_new_session=True) as shell:
            try:
                shell.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGHUP)  # as when the terminal closes
        log.seek(0)
        printed = log.read()
    assert shell.returncode == 0, printed
    for shown, block in zip(outputs, printed.split(BREAK)[1:], strict=True):
        for line in filter(None, shown):
            pattern = ".*".join(re.escape(part) for part in " ".join(line.split()).split("..."))
            assert any(re.fullmatch(pattern, " ".join(each.split())) for each in block.splitlines()), (line, block)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader") / "ragtrace"
    subprocess.run(["git", "clone", "--quiet", ROOT, folder], check=True)
    first_screen = (folder / "README.md").read_text().split("\n## ")[0]
    # CI runs `make test` by itself.
    follow(re.sub(r"(?m)^make test.*", "", first_screen), folder)
    return folder


@pytest.mark.parametrize("page", ["start-traces.md", "start-ci.md"])
def test_a_path_does_what_it_says(clone, page):
    follow((clone / "docs" / page).read_text(), clone)


def test_the_path_to_production_does_what_it_says(clone):
    page = clone / "docs/start-production.md"
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        free = {"8000": str(first.getsockname()[1]), "4318": str(second.getsockname()[1])}
    for path in (page, clone / "examples/assistant/run.py", clone / "examples/assistant/ask.py"):
        path.write_text(re.sub("8000|4318", lambda found: free[found[0]], path.read_text()))
    follow(page.read_text(), clone)
