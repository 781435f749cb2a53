"""Which files of a folder hold permissions. If the users were passed over, each request's claims would be believed."""

from pathlib import Path

from ragtrace.access.fingerprints import SUFFIX
from ragtrace.access.sources.log import is_log
from ragtrace.access.sources.tables.headers import GROUPS, USERS, kinds_by_name, name_words
from ragtrace.contract.errors import InputError

_NOTES = frozenset({"readme", "license", "notice", "changelog", "makefile", "thumbs", "desktop"})
_OTHER_SUFFIXES = frozenset(
    {".rst", ".py", ".sh", ".ps1", ".sql", ".png", ".sig", ".sha256", ".tmp", ".part", ".bak", ".orig", SUFFIX}
)
_DATA_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".json", ".jsonl", ".yaml", ".yml", ".xlsx", ".xls", ".ods", ""})
_PERMISSION_WORDS = frozenset({"member", "membership", "permission", "grant", "decision", "acl"})


def manifest_files(folder: Path) -> list[Path]:
    """Every file but notes, scripts and leftovers. The caller reads each, and so refuses what it cannot read."""
    files = []
    for path in _visible(folder):
        if path.is_dir():
            if any(map(_may_hold_permissions, _visible(path))):
                cause = "is a folder inside a folder of manifests, and would not be read. Move it or its files."
                raise InputError(path, "", cause)
        elif _may_hold_permissions(path):
            files.append(path)
    return files


def has_data_files(folder: Path) -> bool:
    return any(path.suffix.lower() in (".csv", ".tsv", ".json", ".yaml", ".yml") for path in _visible(folder))


def refuse_permissions_beside_pages(folder: Path, read: list[Path]) -> None:
    """A corpus may have other files, such as its questions, but none that is named as permissions are."""
    for path in _visible(folder):
        is_named_so = (kinds_by_name(path) or name_words(path) & _PERMISSION_WORDS) and "question" not in name_words(
            path
        )
        if is_named_so and path not in read and path.suffix.lower() in _DATA_SUFFIXES and not path.is_dir():
            cause = (
                "would not be read: a corpus has its permissions in front matter, and its users and groups in "
                "users.yaml. Put them there, or move this file."
            )
            raise InputError(path, "", cause)


def _visible(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(folder, "", error.strerror or "cannot be read") from None
    # Office programs keep lock files, named with ~, beside a file that is open.
    return [path for path in paths if not path.name.startswith((".", "~", "__")) and not path.name.endswith("~")]


def _may_hold_permissions(path: Path) -> bool:
    if path.suffix.lower() == ".md":
        return path.stem.lower() in (USERS, GROUPS)
    if path.suffix.lower() == ".log":
        return is_log(path)
    return path.suffix.lower() not in _OTHER_SUFFIXES and path.stem.lower() not in _NOTES
