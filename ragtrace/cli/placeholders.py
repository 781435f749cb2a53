"""Makes `--help` say PATH or N where Typer would print a Python type such as `<list[Path]>`."""

import re
from collections.abc import Iterable
from typing import Any

import typer
from typer.core import TyperGroup

_PLACEHOLDERS = {"path": "PATH", "str": "TEXT", "int": "N", "float": "NUMBER"}
# Its group is a type's name, or choices such as `text|json`.
_TYPE = re.compile(r" <(?:list\[)?(.+?)(?: range)?\]?>$")
_REQUIRED_ARGUMENT = re.compile(r"\{([^}.]+)(?:\.\.\.)?\}")


def _plain(term: str) -> str:
    if (match := _TYPE.search(term)) is None:
        return term
    name, kind = term[: match.start()], match[1]
    # An argument's name is its placeholder already.
    if not name.startswith("-") and "|" not in kind:
        return name
    return f"{name} {_PLACEHOLDERS.get(kind.lower(), kind)}"


# Reached through the context, since some releases of Typer use Click's formatter and others have their own copy.
class _Formatter(typer.Context.formatter_class):  # type: ignore[valid-type, misc]
    def write_usage(self, prog: str, args: str = "", prefix: str | None = None) -> None:
        super().write_usage(prog, _REQUIRED_ARGUMENT.sub(r"\1", args), prefix)

    def write_dl(self, rows: Iterable[tuple[str, str]], **layout: int) -> None:
        super().write_dl([(_plain(term), meaning) for term, meaning in rows], **layout)


class _Context(typer.Context):
    formatter_class = _Formatter


class WithPlaceholders(TyperGroup):
    """For the root command. It reaches the commands below it, at any depth."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        waiting = list(self.commands.values())
        while waiting:
            command = waiting.pop()
            command.context_class = _Context
            waiting += getattr(command, "commands", {}).values()
