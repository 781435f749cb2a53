"""The manifests and the policy in force, read again when their files change."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ragtrace._util.files import Stamp, stamp_of, stamping_inputs
from ragtrace.access.fingerprints import index_path
from ragtrace.access.sources.loader import Loader
from ragtrace.collector.monitoring import log
from ragtrace.collector.settings import Settings
from ragtrace.collector.verdicts import InputsDigest
from ragtrace.contract.errors import InputError
from ragtrace.contract.tokens import Key
from ragtrace.gates.engine import Gate
from ragtrace.gates.policy import load_policy
from ragtrace.gates.rules import BUILT_IN
from ragtrace.scrub.scrubber import Scrubber
from ragtrace.traces.span import Span

_REST_SECONDS = 1.0
_PATIENT_LOOKS = 2
_NEVER_AT_REST = "is written to all the time, so it cannot be read whole. Write a new file, and rename it to this name."


@dataclass(frozen=True, slots=True)
class Loaded:
    """`built_in` is the gate without the policy's custom rules."""

    scrubber: Scrubber
    gate: Gate
    built_in: Gate
    inputs: InputsDigest
    manifest_modified_ns: int
    loaded_at: float

    @property
    def has_custom_rules(self) -> bool:
        return self.built_in is not self.gate


class Reloader:
    """Reads the files at once, so that a broken one stops the start. Later, a broken one leaves the last good.

    All that had been written by `checked_ns` is in force.
    """

    def __init__(self, settings: Settings, keys: Sequence[Key]) -> None:
        self._settings = settings
        self._keys = keys
        self._loader = Loader(keys)
        self._rest_seconds = min(settings.reload_every, _REST_SECONDS)
        self._failure: Exception | None = None
        self._restless_looks = 0
        self._asked_ns = 0
        self.checked_ns = self._looked_ns = time.time_ns()
        self._seen = self._tried = self._stamps()
        self.current = self._load()

    def scrub(self, spans: list[Span]) -> list[Span]:
        return self.current.scrubber.scrub(spans)

    def ask(self) -> None:
        """For a look at the files that begins after now. Any thread may ask."""
        self._asked_ns = time.time_ns()

    def poll(self) -> None:
        """Looks at the files when it is time to, when asked, or when the access log has grown."""
        logs = {log.path for log in self.current.gate.manifests.logs}
        has_grown = not self._seen.issuperset(map(stamp_of, logs))
        is_wanted = self._asked_ns > self.checked_ns
        pause = 0 if has_grown else self._rest_seconds if is_wanted else self._settings.reload_every
        if time.time_ns() - self._looked_ns >= pause * 1e9 or (
            self._asked_ns > self._looked_ns and self._seen == self._tried
        ):
            self.step()
        elif self._failure:
            raise self._failure.with_traceback(None)

    def step(self) -> None:
        self._looked_ns = began_ns = time.time_ns()
        before, self._seen = self._seen, self._stamps()
        # A file that is half written may still parse, with its deny lists missing, and an export may have several.
        # So wait until all have come to rest, but not for ever. A log shows which of its lines are whole.
        # Its fingerprints change as often as it does, and have a checksum.
        logs = {path for log in self.current.gate.manifests.logs for path in (log.path, index_path(log.path))}
        is_restless = any(stamp.path not in logs for stamp in before ^ self._seen)
        self._restless_looks = self._restless_looks + 1 if is_restless else 0
        if (self._seen != self._tried or self._failure) and not 0 < self._restless_looks <= _PATIENT_LOOKS:
            self._reload(logs)
        if self._failure:
            raise self._failure.with_traceback(None)
        if self._seen == self._tried:
            self.checked_ns = began_ns

    def manifest_age(self) -> float:
        """From `valid_from` or `complete_until` where there is one: an old export that is copied anew is not fresh."""
        now = time.time_ns()
        manifests = self.current.gate.manifests
        starts = [*manifests.starts, *(min(log.known_until_ns, now) for log in manifests.logs)]
        newest = max((start for start in starts if 0 < start <= now), default=None)
        return max(0, now - (self.current.manifest_modified_ns if newest is None else newest)) / 1e9

    def _reload(self, logs: set[Path]) -> None:
        began = time.monotonic()
        try:
            with stamping_inputs() as stamps:
                loaded = self._load()
        except Exception as error:
            self._failure, self._tried = error, self._seen
            return
        read = [stamp for stamp in stamps.values() if stamp.path not in logs and stamp.path.is_file()]
        if self._restless_looks or not self._seen.issuperset(read):
            time.sleep(max(0, began + self._rest_seconds - time.monotonic()))
        # One that another file has replaced since was whole. One that has been written to was not.
        if unfinished := [each for each in read if (now := stamp_of(each.path)).inode == each.inode and now != each]:
            if self._restless_looks > _PATIENT_LOOKS:
                self._failure = InputError(unfinished[0].path, "", _NEVER_AT_REST)
            return
        has_news = any(stamp.path not in logs for stamp in self._tried ^ self._seen)
        self.current, self._failure, self._tried = loaded, None, self._seen
        if has_news:
            log.info("took up the changed manifest or policy")

    def _load(self) -> Loaded:
        settings = self._settings
        manifests, policy = self._loader.load(settings.manifest), load_policy(settings.policy)
        scrubber = Scrubber(
            self._keys,
            manifests=manifests,
            policy=policy,
            keep_attributes=settings.keep_attributes,
            keep_span_names=settings.keep_span_names,
        )
        modified = max((stamp.modified_ns for path in settings.manifest for stamp in _stamps_under(path)), default=0)
        gate = Gate(manifests, policy, self._keys)
        return Loaded(scrubber, gate, _without_custom_rules(gate), InputsDigest(gate), modified, time.time())

    def _stamps(self) -> frozenset[Stamp]:
        manifests = self._settings.manifest
        paths = filter(None, (*manifests, *map(index_path, manifests), self._settings.policy))
        return frozenset(stamp for path in paths for stamp in _stamps_under(path))


def _without_custom_rules(gate: Gate) -> Gate:
    policy = gate.policy
    if not policy.custom_rules:
        return gate
    off = dict.fromkeys(gate.rules.keys() - {rule.id for rule in BUILT_IN}, "off")
    services = {name: own.model_copy(update={"rules": {**own.rules, **off}}) for name, own in policy.services.items()}
    return Gate(gate.manifests, policy.changed(rules={**policy.rules, **off}, services=services), gate.keys)


def _stamps_under(path: Path) -> Iterator[Stamp]:
    if not path.is_dir():
        yield stamp_of(path)
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (stamp_of(Path(folder, name)) for name in files if not name.startswith("."))
