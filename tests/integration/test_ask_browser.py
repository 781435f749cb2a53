"""The Ask views in headless Chromium, served by the real command."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.console.support import command
from tests.integration.test_console import browser, visiting  # noqa: F401
from tests.pipeline.bench import REVENUE, SECRET

UNOFFICIAL = "Where are the electric car chargers?"
POISONED = "How do I submit an expense report after a trip?"
PHONE = {"width": 390, "height": 844}


@contextmanager
def serving(*options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_TRACES_EXPORTER", "none")
        with command("app", "--port", "0", *options) as (address, _):
            yield address


@pytest.fixture(scope="module")
def assistant():
    with serving() as address:
        yield address


@pytest.fixture
def page(browser, assistant):  # noqa: F811
    with visiting(browser, assistant) as opened:
        yield opened


def click(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def fill(page, user, question):
    page.get_by_label("Ask as").select_option(user)
    page.get_by_label("Question", exact=True).fill(question)


def ask(page, user, question):
    fill(page, user, question)
    click(page, "button", "Ask")


def expect_form(page, user, question):
    expect(page.get_by_label("Ask as")).to_have_value(user)
    expect(page.get_by_label("Question", exact=True)).to_have_value(question)


def test_each_user_gets_their_own_answer_and_back_returns_to_it(page):
    ask(page, "acme-finance", REVENUE)
    expect(page.get_by_role("blockquote")).to_contain_text(SECRET)
    source = page.get_by_role("article").first
    expect(source).to_contain_text("✓ official")
    title, answered = source.get_by_role("heading").inner_text(), page.get_by_role("main").inner_text()

    ask(page, "acme-employee", REVENUE + " Please?")
    expect(page.get_by_text("No answer.")).to_be_visible()
    assert SECRET not in page.content() and title not in page.content()
    assert "revenue" not in page.url

    page.go_back()
    expect_form(page, "acme-finance", REVENUE)
    assert page.get_by_role("main").inner_text() == answered
    page.go_forward()
    page.reload()
    expect(page.get_by_text("No answer.")).to_be_visible()


def test_the_administrator_sees_the_same_question_under_both_trust_modes(page):
    ask(page, "acme-hr", UNOFFICIAL)
    click(page, "link", "Administrator")
    expect_form(page, "acme-hr", UNOFFICIAL)
    expect(page.get_by_role("link", name="Administrator")).to_have_attribute("aria-current", "page")
    every, official = (page.get_by_role("region", name=name) for name in ("All sources", "Official sources only"))
    expect(page.get_by_text("The two answers differ.")).to_be_visible()
    expect(every.get_by_role("note")).to_contain_text("not official")
    expect(official).not_to_contain_text("not official")
    expect(official).to_contain_text(re.compile(r"\d+ unofficial or risky sources? matched"))
    left, right = every.bounding_box(), official.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


def test_what_was_only_typed_survives_a_change_of_view_and_is_not_asked(page):
    fill(page, "globex-hr", "Half a quest")
    for view in ("Administrator", "Ask"):
        click(page, "link", view)
        expect_form(page, "globex-hr", "Half a quest")
        expect(page.get_by_role("blockquote")).to_have_count(0)


def test_an_example_is_asked_with_one_click_and_enter_asks_what_was_typed(page):
    example = page.get_by_role("group", name="Try").get_by_role("button").first.inner_text()
    click(page, "button", example)
    expect_form(page, "acme-employee", example)
    expect(page.get_by_role("article").first).to_be_visible()
    fill(page, "acme-finance", REVENUE)
    page.keyboard.press("Enter")
    expect(page.get_by_role("blockquote")).to_contain_text(SECRET)


def test_trust_all_reaches_the_page_which_warns_and_fits_a_phone(browser):  # noqa: F811
    with serving("--trust", "all") as address, visiting(browser, address, viewport=PHONE) as page:
        ask(page, "acme-employee", POISONED)
        expect(page.get_by_role("note")).to_contain_text("poisoned")
        for view in ("Ask", "Administrator"):
            click(page, "link", view)
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
