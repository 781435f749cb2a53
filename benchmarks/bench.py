"""What every row needs: the scale, generated data that is made once, and rounds that take turns."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from benchmarks import workload
from benchmarks.workload import Workload

T = TypeVar("T")

_FEWEST_REQUESTS = 200
_FEWEST_DOCUMENTS = 1000
# Data made by another version of the generator is never reused.
_GENERATOR = hashlib.sha256(Path(workload.__file__).read_bytes()).hexdigest()[:8]


@dataclass(frozen=True)
class Bench:
    work: Path
    scale: float = 1
    repeats: int = 3
    peers: bool = True

    def workload(self, requests: int, documents: int = 100_000) -> Workload:
        scaled = max(_FEWEST_REQUESTS, round(requests * self.scale))
        return Workload(scaled, max(_FEWEST_DOCUMENTS, round(documents * self.scale)), self._users)

    def manifest(self, load: Workload) -> Path:
        return self.made(f"manifest-{load.documents}-{load.users}.json", load.write_manifest)

    def lines(self, load: Workload) -> Path:
        return self.made(f"lines-{load.requests}-{load.documents}-{load.users}.jsonl", load.write_lines)

    def store(self, load: Workload) -> Path:
        return self.made(f"store-{load.requests}-{load.documents}-{load.users}", load.write_store)

    def rounds(self, trials: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Runs each trial once a round, so that a slow spell of the machine falls on all of them."""
        results: dict[str, list[T]] = {name: [] for name in trials}
        for number in range(1, self.repeats + 1):
            for name, trial in trials.items():
                results[name].append(trial())
                say(f"  {number}/{self.repeats} {name}: {results[name][-1]}")
        return results

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """In the work folder, since the system's temporary folder may be in memory."""
        self.work.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="scratch-", dir=self.work) as folder:
            yield Path(folder)

    @property
    def _users(self) -> int:
        return max(100, round(10_000 * self.scale))

    def made(self, name: str, write: Callable[[Path], None]) -> Path:
        path = self.work / "data" / _GENERATOR / name
        if not path.exists():
            say(f"making {path}")
            path.parent.mkdir(parents=True, exist_ok=True)
            with self.scratch() as folder:
                write(folder / name)
                shutil.move(folder / name, path)
        return path


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
