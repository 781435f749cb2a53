"""Natural text in five languages, from two Debian packages that are fetched when they are first needed."""

import gettext
import html
import json
import random
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, say
from benchmarks.processes import run
from ragtrace._util.files import write_atomically
from ragtrace.contract.errors import RagtraceError

_GUIDE, _OFFICE = "installation-guide-amd64", "libreoffice-l10n-th"
# The package, the folder in it, and the letters of the script.
LANGUAGES = {
    "English": (_GUIDE, f"usr/share/doc/{_GUIDE}/en", "[a-zA-Z]"),
    "Russian": (_GUIDE, f"usr/share/doc/{_GUIDE}/ru", "[\u0400-\u04ff]"),
    "Korean": (_GUIDE, f"usr/share/doc/{_GUIDE}/ko", "[\uac00-\ud7a3]"),
    "Chinese": (_GUIDE, f"usr/share/doc/{_GUIDE}/zh_CN", "[\u4e00-\u9fff]"),
    "Thai": (_OFFICE, "usr/lib/libreoffice/program/resource/th/LC_MESSAGES", "[\u0e00-\u0e7f]"),
}
# Shorter messages are the labels of buttons and menus.
_SHORTEST_MESSAGE = 60
_PARAGRAPH = re.compile(r"<p\b[^>]*>(.*?)</p>", re.DOTALL)
_TAG = re.compile(r"<[^>]*>")


def paragraphs(bench: Bench, language: str) -> list[str]:
    """In their own order, without those that were left untranslated."""
    file = bench.work / "texts" / f"{language}.json"
    if not file.exists():
        package, inside, letters = LANGUAGES[language]
        folder = unpacked(bench, package) / inside
        texts = (" ".join(text.split()) for text in _texts(folder))
        found = [text for text in texts if 3 * len(re.findall(letters, text)) > len(text)]
        if not found:
            raise RagtraceError(f"{folder} has no {language} text. Remove the folder {package} to fetch it again.")
        write_atomically(file, json.dumps(found).encode())
    kept: list[str] = json.loads(file.read_bytes())
    return kept


def cut(text: str, characters: int, chance: random.Random) -> str:
    """Anywhere, even within a word."""
    start = chance.randrange(len(text) - characters + 1)
    return text[start : start + characters]


def _texts(folder: Path) -> Iterator[str]:
    for page in sorted(folder.glob("*.html")):
        for paragraph in _PARAGRAPH.findall(page.read_text("utf-8")):
            yield html.unescape(_TAG.sub("", paragraph))
    for catalogue in sorted(folder.glob("*.mo")):
        with catalogue.open("rb") as file:
            messages = vars(gettext.GNUTranslations(file))["_catalog"].values()
        yield from (text for text in dict.fromkeys(messages) if len(text) >= _SHORTEST_MESSAGE)


def unpacked(bench: Bench, package: str) -> Path:
    folder = bench.work / "texts" / package
    if not folder.exists():
        say(f"fetching {package} into {folder}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with bench.scratch() as scratch:
            try:
                run(["sh", "-c", 'cd "$0" && apt-get download "$1" && dpkg-deb -x ./*.deb files', scratch, package])
            except RagtraceError as error:
                remedy = f"Run `apt-get update`, or unpack its files into {folder}"
                raise RagtraceError(f"Debian's package {package} could not be fetched. {remedy}.\n{error}") from None
            shutil.move(scratch / "files", folder)
    return folder
