"""The page, in a real Chromium and through a real server."""

import base64
import shutil
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from firmware_bridge import UserError
from runtime.history.database import AlarmRow, open_history
from runtime.web import serve_page
from tests.runtime.history.helpers import CALM, FLOOD, START, Rig
from tests.support import POWERRT, needs

NAME = "<img src=x onerror=\"document.title='owned'\">&amp;/{{7*7}}"
PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A phone's screen. A request to any other host, or an error in the console, fails the test."""
    page, faults = browser.new_page(viewport=PHONE), []
    page.on("request", lambda request: urlsplit(request.url).hostname == "127.0.0.1" or faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    yield page
    page.close()
    assert not faults


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@needs("chromium")
def test_the_page_follows_an_alarm_by_itself_and_names_stay_text(page, folder):
    rig = Rig(folder, [NAME, "lamp"])
    page.goto(serve_page(rig.guard, "0"))
    card = page.locator(".card").first
    expect(card.locator("h2")).to_have_text(NAME)
    expect(page.get_by_text("No alarm is waiting")).to_be_visible()
    rig.play(*CALM[:10], *FLOOD[:3])
    expect(card.locator(".badge")).to_have_text("alarm")
    assert fits(page)
    page.locator(".alarms a").click()
    expect(page.locator(".reasons")).to_contain_text("normally")
    assert (
        page.locator("svg .level").bounding_box()["width"] > 200 and page.locator("svg .normal").count() and fits(page)
    )
    for button, review in ("Normal", "normal"), ("An attack", "attack"), ("Not sure", "none"):
        page.get_by_role("button", name=button).click()
        expect(page.locator("header .badge")).to_have_class(f"badge review-{review}")
        assert rig.rows()[0].review == review
    assert NAME in page.locator("h1").inner_text() and not page.locator("img").count()


@needs("chromium")
def test_ten_thousand_alarms_come_in_pages_with_the_unreviewed_first(page, folder):
    rig = Rig(folder)
    with open_history(folder) as database:
        for number in range(10_000):
            review = "none" if number % 200 == 0 else "normal"
            database.save_alarm(
                AlarmRow(None, "plug", START + number, "silent", "no data " * 50, None, START, review=review)
            )
    page.goto(serve_page(rig.guard, "0") + "alarms")
    expect(page.get_by_text("50 of 10,000 to review")).to_be_visible()
    assert set(page.locator(".alarms .badge").all_inner_texts()) == {"to review"} and fits(page)
    page.get_by_text("Next").click()
    expect(page.get_by_text("Page 2 of 200")).to_be_visible()
    assert set(page.locator(".alarms .badge").all_inner_texts()) == {"normal"}


@needs("chromium")
def test_the_demo_shows_a_review_an_update_and_its_undoing_and_then_that_it_has_stopped(page, folder):
    with subprocess.Popen([*POWERRT, "--demo", "--web", "0", "--quiet"], stderr=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(next(line for line in demo.stderr if "The page is at" in line).split()[-1])
            expect(page.locator(".card")).to_have_count(3)
            page.locator(".alarms a", has_text="router").first.click()
            page.get_by_role("button", name="Normal").click()
            page.get_by_role("button", name="Update the model").click()
            expect(page.get_by_role("status")).to_contain_text("has learnt from alarm")
            page.get_by_role("button", name="Undo the last update").click()
            expect(page.get_by_role("status")).to_contain_text("previous model is back")
        finally:
            demo.terminate()
    expect(page.get_by_role("alert")).to_contain_text("not answering")


def ask(url, method="GET", path="/", body=None, **headers):
    connection = HTTPConnection("127.0.0.1", urlsplit(url).port)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    connection.request(method, path, body, form | {name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse().status


def test_other_hosts_and_other_sites_are_refused(folder):
    rig = Rig(folder)
    rig.incident()
    url = serve_page(rig.guard, "0")
    assert [ask(url, Host=host) for host in ("localhost:1", "[::1]", "evil.example", "10.0.0.1", "")] == [200] * 2 + [
        400
    ] * 3
    for headers in {"Origin": "http://evil.example"}, {"Origin": "null"}, {"Sec_Fetch_Site": "same-site"}:
        assert ask(url, "POST", "/alarms/1", "review=normal", **headers) == 403
    assert rig.rows()[0].review == "none"
    assert ask(url, "POST", "/alarms/1", "review=normal", Origin=url.rstrip("/")) == 303
    assert [ask(url, path=path) for path in ("/alarms/2", "/alarms/" + "9" * 30, "/alarms?page=x")] == [404, 404, 200]
    assert [ask(url, "POST", *each) for each in (("/alarms/1", "review=x"), ("/model", "device=x"))] == [409, 404]


def test_any_address_but_loopback_needs_the_password(folder, monkeypatch):
    rig = Rig(folder)
    with pytest.raises(UserError, match="POWERRT_WEB_PASSWORD"):
        serve_page(rig.guard, "0.0.0.0:0")
    monkeypatch.setenv("POWERRT_WEB_PASSWORD", "sécret")
    url = serve_page(rig.guard, "0")
    logins = (f"Basic {base64.b64encode(login.encode()).decode()}" for login in ("me:wrong", "me:sécret"))
    assert [ask(url), ask(url, path="/static/style.css"), *(ask(url, Authorization=each) for each in logins)] == [
        401
    ] * 3 + [200]
