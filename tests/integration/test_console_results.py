"""The pages of runs, and the progress of `ragtrace ui`, in headless Chromium."""

import os
import shutil
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from ragtrace.traces.formats import otlp_json
from tests.comparison.support import clean, write_run
from tests.console.support import command
from tests.console.test_overview import LEAKING
from tests.console.test_samples import FORMATS, SAMPLES, change
from tests.gates.build import MANIFEST
from tests.integration.test_console import browser, visiting
from tests.support import COMMAND

__all__ = ["browser"]

PHONE = {"width": 390, "height": 800}
OVERFLOWING = """[document.documentElement, ...document.querySelectorAll(".scroll")]
    .filter(each => each.scrollWidth > each.clientWidth + 1).length"""


def test_on_a_phone_a_comparison_leads_to_its_questions_and_samples_are_filtered(browser, tmp_path):
    write_run(tmp_path / "before", clean(5))
    change(write_run(tmp_path / "after", SAMPLES), created="2026-12-02T00:00:00Z")
    shutil.copytree(FORMATS / "run-v1", tmp_path / "stored")
    with command("ui", tmp_path, "--port", "0") as (address, _):
        root = address.removesuffix("evaluations")
        with visiting(browser, root, viewport=PHONE) as page:

            def go(name, role="link"):
                with page.expect_navigation():
                    page.get_by_role(role, name=name, exact=True).click()
                page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
                assert page.evaluate(OVERFLOWING) == 0, page.url

            page.goto(f"{address}?run=after&run=before")
            go("stored")
            page.go_back()
            for name in ("worse: 3", "Wrong?"):
                go(name)
            page.goto(f"{address}/run?name=after")
            go("Filter and sort them all")
            page.get_by_label("Marked").select_option("missed-refusal")
            go("Filter", "button")
            expect(page).to_have_url(f"{address}/samples?name=after&mark=missed-refusal")
            expect(page.locator("tbody tr")).to_have_count(1)


@pytest.fixture
def reading_a_pipe(tmp_path):
    """`ui` can judge only once its standard input is closed, so it stays busy for as long as a test likes."""
    arguments = [*COMMAND, "ui", "-", "-m", str(MANIFEST), "--port", "0"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(arguments, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as process:
        try:
            yield process, process.stdout.readline().split()[1].decode()
        finally:
            process.kill()


def test_the_progress_gives_way_to_the_verdict(browser, reading_a_pipe):
    process, address = reading_a_pipe
    with visiting(browser, address) as page:
        expect(page.get_by_role("progressbar", name="Reading the traces")).to_be_visible()
        process.stdin.write(otlp_json.encode(LEAKING))
        process.stdin.close()
        expect(page.get_by_role("heading", level=1)).to_contain_text("Gate failed")


def test_ctrl_c_stops_the_judging_and_leaves_no_file(browser, reading_a_pipe, tmp_path):
    process, address = reading_a_pipe
    with visiting(browser, address) as page:
        expect(page.get_by_role("progressbar", name="Reading the traces")).to_be_visible()
        assert list(tmp_path.iterdir())
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), list(tmp_path.iterdir())) == (0, [])
        expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_unreadable_input_exits_with_2_also_in_the_background(reading_a_pipe):
    process, _ = reading_a_pipe
    errors = process.communicate(b'{"resourceSpans": [', timeout=60)[1]
    assert (process.returncode, b"error: standard input" in errors) == (2, True)
