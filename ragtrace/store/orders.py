"""Orders to erase, left as files for whoever writes to the store. An order holds tokens, so it goes once it is done."""

import secrets
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec

from ragtrace.contract.errors import InputError
from ragtrace.contract.tokens import is_token
from ragtrace.store.erased import Erased
from ragtrace.store.layout import delete_unless_pinned, pin, sync


class Order(msgspec.Struct, frozen=True):
    """`counted` has what the asker knows of each trace: it may have a manifest that the writer lacks."""

    tokens: frozenset[str]
    counted: dict[str, list[Erased]] = {}
    crc: int | None = None  # an altered token would erase nobody, and say that it had

    def checksum(self) -> int:
        return zlib.crc32(msgspec.json.encode((self.tokens, self.counted), order="deterministic"))


def orders_in(root: Path) -> list[Path]:
    return sorted(root.glob("erase-*.json"))


def read_order(path: Path) -> Order:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        order = msgspec.json.decode(path.read_bytes(), type=Order)
        if order.tokens and all(map(is_token, order.tokens)) and order.crc in (None, order.checksum()):
            return order
    raise InputError(path, "", "is damaged. Delete it, and run `ragtrace erase` for that user again.")


def place_order(root: Path, order: Order) -> list[Path]:
    """Also returns the unfinished orders for the same user, so that one receipt can cover all of the work."""
    earlier = []
    for path in orders_in(root):
        with suppress(FileNotFoundError):
            if read_order(path).tokens & order.tokens:
                earlier.append(path)
    path = root / f"erase-{secrets.token_hex(8)}.json"
    draft = path.with_suffix(".draft")
    draft.touch()
    with pin(draft):
        draft.write_bytes(msgspec.json.encode(msgspec.structs.replace(order, crc=order.checksum())))
        sync(draft)
        draft.replace(path)
    sync(root)
    return [*earlier, path]


def close_order(path: Path) -> None:
    """Also deletes what an asker left that was killed as it wrote."""
    for draft in path.parent.glob("erase-*.draft"):
        with suppress(FileNotFoundError):
            delete_unless_pinned(draft)
    path.unlink()
    sync(path.parent)
