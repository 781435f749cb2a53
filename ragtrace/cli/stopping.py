"""Running until Ctrl-C or SIGTERM."""

import signal
import sys
import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress


def catch_stop_signals() -> Callable[[], None]:
    """Gives a function that waits for the first signal. A second one ends the process at once."""
    caught: list[int] = []

    def catch(number: int, _: object) -> None:
        caught.append(number)
        signal.signal(number, signal.SIG_DFL)

    def wait() -> None:
        while not caught:
            time.sleep(0.1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, catch)
    return wait


def open_and_wait(address: str, in_browser: bool) -> None:
    wait_for_stop = catch_stop_signals()
    _announce(address, in_browser)
    wait_for_stop()


def open_and_work(address: str, in_browser: bool, work: Callable[[], None]) -> None:
    """The first signal ends `work` wherever it is, by way of its `finally` blocks. A second one ends the process."""

    def interrupt(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        _announce(address, in_browser)
        work()


def _announce(address: str, in_browser: bool) -> None:
    print(f"console  {address}\nCtrl-C stops it.", flush=True)
    if in_browser and sys.stdout.isatty():
        # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
