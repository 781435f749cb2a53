"""The console in headless Chromium, served by the real commands."""

import json
import re
import shutil
import zipfile
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from ragtrace.incidents.fixture import read_fixture
from tests.collector.support import Backend, eventually, request_spans, send
from tests.console.support import SCRIPT, command, write_spans
from tests.console.test_live import serving
from tests.gates.build import MANIFEST, TRACE, answer, check, request, retrieval, sid, span
from tests.integration.test_installing import wheel
from tests.integration.test_jaeger import BROWSER_FLAGS
from tests.support import KEY, ROOT, run_cli

PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "run .ci/setup/chromium.sh"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=BROWSER_FLAGS)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with command("demo", "--out", tmp_path_factory.mktemp("demo"), "--open") as (address, _):
        yield address


@contextmanager
def visiting(browser, address, **options):
    """Fails if a page asks another server for anything, breaks its own security policy or opens a dialog."""
    surprises = []

    def block(route):
        surprises.append(route.request.url)
        route.abort()

    def note_violation(message):
        if "Content Security Policy" in message.text:
            surprises.append(message.text)

    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.route(lambda url: not url.startswith(address), block)
        page = context.new_page()
        page.on("console", note_violation)
        page.on("pageerror", lambda error: surprises.append(error.message))
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        yield page
    assert surprises == []


def tab_to(page, target):
    for _ in range(100):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            expect(target).not_to_have_css("outline-style", "none")
            return
    pytest.fail("the Tab key never reaches it")


def follow(page, target):
    tab_to(page, target)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_the_overview_leads_to_a_leak_and_to_its_fixture(browser, demo, tmp_path):
    with visiting(browser, demo) as page:
        expect(page.get_by_role("heading", level=1)).to_contain_text("Gate failed")
        page.get_by_role("link", name="In the answer").click()
        expect(page).to_have_url(f"{demo}requests?stage=answer")
        page.get_by_role("rowheader").first.get_by_role("link").click()

        expect(page.get_by_role("heading", level=1)).to_contain_text("fail")
        worst = page.get_by_role("region", name="Documents by stage").locator("tbody tr").first
        expect(worst).to_contain_text("Forbidden")
        expect(worst.locator("[data-label='Retrieved']")).to_contain_text("got in")
        expect(worst.locator("[data-label='In the answer']")).to_contain_text("leaked")
        expect(page.get_by_role("heading", name="Why the manifest forbids")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download draft fixture").click()
        file = tmp_path / download.value.suggested_filename
        download.value.save_as(file)

    expected = json.loads(file.read_text())["replay"]["expected"]
    assert any(each["rule"] == "leak" and "answer" in each["stages"] for each in expected)
    assert "acme" not in file.read_text().lower()
    assert read_fixture(file).state == "draft"
    for arguments in (("approve", file, "--by", "tester"), ("replay", file)):
        done = run_cli("incident", *arguments)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_keyboard_alone_filters_opens_a_leak_and_downloads_its_fixture(browser, demo):
    with visiting(browser, demo) as page:
        page.keyboard.press("Tab")
        expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.get_by_role("main")).to_be_focused()

        follow(page, page.get_by_role("link", name=re.compile("judged$")))
        tab_to(page, page.get_by_label("Rule"))
        page.keyboard.type("leak")
        follow(page, page.get_by_role("button", name="Filter"))
        expect(page).to_have_url(f"{demo}requests?rule=leak")
        follow(page, page.get_by_role("rowheader").first.get_by_role("link"))
        tab_to(page, page.get_by_role("link", name="Download draft fixture"))
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        assert download.value.suggested_filename.endswith(".fixture.json")


def test_the_evaluations_lead_down_to_a_sample_and_its_request(browser, demo):
    with visiting(browser, demo) as page:
        page.get_by_role("link", name="Evaluations").click()
        expect(page.locator("svg.plot")).to_have_count(2)
        page.locator(".runs a").first.click()
        page.locator("a[href^='/evaluations/sample?']").last.click()
        page.get_by_role("row", name="request").get_by_role("link").first.click()
        expect(page.get_by_role("heading", name="Timeline")).to_be_visible()


def test_swagger_runs_under_the_security_policy(browser, demo):
    with visiting(browser, demo) as page:
        page.get_by_role("link", name="API").click()
        page.get_by_role("button", name="Get Overview").first.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"status": "failed"')


def test_pages_fit_a_phone_and_follow_its_dark_theme(browser, demo):
    with visiting(browser, demo, viewport={"width": 360, "height": 740}, color_scheme="dark") as page:
        leak = page.locator(".requests th a").first.get_attribute("href")
        incident = page.locator("a[href^='/incidents/']").first.get_attribute("href")
        for path in ("/", "/incidents", incident, "/requests", leak, "/evaluations"):
            page.goto(demo + path[1:])
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
            background = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert max(map(int, re.findall(r"\d+", background))) < 64, path


def test_a_span_named_script_stays_text(browser, tmp_path):
    steps = check(1), retrieval(2, "fin-001"), answer(3, "fin-001"), span(sid(9), 1, 2, {}, name=SCRIPT)
    file = write_spans(tmp_path, request(*steps, service=SCRIPT))
    # Without the policy, which would hide a failure to escape.
    with (
        command("ui", file, "--manifest", MANIFEST, "--port", "0") as (address, _),
        visiting(browser, address, bypass_csp=True) as page,
    ):
        expect(page.get_by_role("cell", name=SCRIPT)).to_be_visible()
        page.get_by_label("Trace id").fill(TRACE)
        page.get_by_role("button", name="Find").click()
        expect(page.locator(".timeline").get_by_text(SCRIPT, exact=True)).to_be_visible()
        expect(page.locator("script, main img")).to_have_count(0)


def test_a_browser_signs_in_with_the_read_token_and_out_again(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("RAGTRACE_READ_TOKEN", "the-read-token")
    file = write_spans(tmp_path, request(check(1), retrieval(2, "leave"), answer(3, "leave")))
    with command("ui", file, "-m", MANIFEST, "--port", "0") as (address, _), visiting(browser, address) as page:
        for token, reply in (("another", "That is not the read token"), ("the-read-token", "Gate passed")):
            page.get_by_label("Read token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_role("main")).to_contain_text(reply)
        with page.expect_navigation():
            page.get_by_role("button", name="Sign out").click()
        assert page.goto(f"{address}requests").status == 401


def test_a_leak_goes_from_its_alert_to_resolved_and_reopens_after_a_restart(browser, tmp_path):
    token = "the-token-for-changes"
    with Backend() as hook, ExitStack() as running:

        def start(port):
            settings = {"change_token": token, "webhook_url": hook.url, "webhook_secret": "a-secret-for-signing"}
            return running.enter_context(serving(tmp_path, http_port=port, **settings))

        def notices(count):
            eventually(lambda: len(hook.accepted) >= count)
            return [json.loads(body) for _, _, body in hook.accepted]

        def resolve(page):
            for label, value in (("Your name", "on-call"), ("Reason", "filter fixed"), ("Change token", token)):
                page.get_by_label(label).fill(value)
            with page.expect_navigation():
                page.get_by_role("button", name="Resolve").click()

        collector = start(0)
        send(collector, request_spans("u-fin"))
        with visiting(browser, collector.http_url) as wall:
            expect(wall.get_by_role("heading", level=1)).to_contain_text("Gate passed")
            send(collector, request_spans("u-emp"))
            expect(wall.get_by_role("heading", level=1)).to_contain_text("Gate failed")
            expect(wall.get_by_role("heading", name="1 open incident")).to_be_visible()

            link = notices(1)[0]["data"]["link"]
            page, stale = wall.context.new_page(), wall.context.new_page()
            stale.goto(link)
            page.goto(link)
            page.locator("a[href^='/documents/']").click()
            expect(page.locator(f"a[href^='/users/{KEY.token('user', 'u-emp')}']").first).to_be_visible()
            page.go_back()
            page.get_by_role("link", name="Make a fixture").click()
            with page.expect_download() as download:
                page.get_by_role("link", name="Download draft fixture").click()
            assert download.value.suggested_filename.endswith(".fixture.json")

            page.goto(link)
            resolve(page)
            page.reload()
            expect(page.get_by_text("Resolved by on-call")).to_have_count(1)
            expect(wall.get_by_role("heading", name="No open incident")).to_be_visible()
            expect(wall.get_by_role("heading", level=1)).to_contain_text("Gate failed")

            running.close()
            expect(wall.get_by_role("alert")).to_contain_text("Lost contact")
            collector = start(urlsplit(collector.http_url).port)
            expect(wall.get_by_role("alert")).to_be_hidden()
            send(collector, request_spans("u-emp"))
            expect(wall.get_by_role("heading", name="1 open incident")).to_be_visible()
            assert [each["type"] for each in notices(2)] == ["incident.opened", "incident.reopened"]

            resolve(stale)
            expect(stale.get_by_role("alert")).to_contain_text("since you looked")
            expect(stale.get_by_role("region", name="History")).to_contain_text("Reopened")


def test_the_wheel_holds_every_template_and_asset(tmp_path):
    folders = [*(ROOT / "ragtrace").rglob("templates"), ROOT / "ragtrace/console/static"]
    needed = {file.relative_to(ROOT).as_posix() for folder in folders for file in folder.iterdir()}
    assert {"ragtrace/console/templates/overview.html", "ragtrace/console/static/console.css"} <= needed
    with zipfile.ZipFile(wheel(ROOT, tmp_path)) as built:
        assert needed - set(built.namelist()) == set()
