import re

import typer
from typer.testing import CliRunner

from ragtrace.cli.main import build_app
from tests.support import ROOT, call_cli


def helps(command, parent=None):
    context = command.context_class(command, parent, command.name)
    yield command.get_help(context)
    for each in getattr(command, "commands", {}).values():
        yield from helps(each, context)


def test_no_help_shows_a_python_type():
    texts = list(helps(typer.main.get_command(build_app([]))))
    assert len(texts) > 30
    assert [found for text in texts for found in re.findall(r"<[a-z][^>]*>|Usage:.*\{.*", text)] == []


def test_placeholders_say_what_to_give():
    text = CliRunner().invoke(build_app(["audit"]), ["audit", "--help"]).stdout
    for shown in ("[OPTIONS] STORE...\n", "--manifest PATH ", "--jobs N ", "--key-file FILE "):
        assert shown in text
    assert "--format yaml|json " in call_cli("manifest", "seal", "--help").stdout


def test_the_help_names_each_ready_policy():
    text = re.sub(r"\s", "", call_cli("gate", "--help").stdout)
    # The one that is left out is the example of a custom rule.
    ready = {path.stem for path in ROOT.glob("gates/*.yaml")} - {"trusted-citations"}
    assert [name for name in ready if name not in text] == []
