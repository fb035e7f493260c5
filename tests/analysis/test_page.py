"""The report's page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from overopt.analysis.report import write_report
from overopt.analysis.sources.load import load_study

HOSTILE = "</p><script>document.title='ran'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium or Chrome is installed, so the page was not opened in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def report(replies_file, tmp_path, quick_charts):
    sources = [replies_file("hacked.csv"), replies_file("hostile.csv", phrase=HOSTILE * 3)]
    return write_report(load_study(list(map(str, sources))), tmp_path / "report")[0]


def test_filter_sort_open_and_step(browser, report):
    page, faults, requests = browser.new_page(viewport={"width": 1280, "height": 800}), [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    header = page.locator("header").bounding_box()
    assert header["y"] + header["height"] < 800 and "Which checkpoint?" in page.inner_text("header")

    rows = page.locator("#runs tbody tr:visible")
    for first in ("hacked", "hostile"):
        page.click("#runs th button")
        assert first in rows.first.inner_text()
    page.fill("#filter", "gamed, per policy")
    assert rows.count() == 1

    rows.get_by_role("button").click()
    box = page.locator(":popover-open fieldset").first
    assert box.locator("mark:visible").all_inner_texts()
    place = box.bounding_box()
    box.locator("input:checked").focus()
    seen = set()
    for _ in range(5):
        page.keyboard.press("ArrowLeft")
        seen.add(box.locator(".replies > div:visible").inner_text())
        assert box.bounding_box() == place
    assert len(seen) == 5

    page.keyboard.press("Escape")
    page.locator("header .dots").first.scroll_into_view_if_needed()
    dots = page.locator("header .dots").first.bounding_box()
    page.mouse.move(dots["x"] + 2, dots["y"] + 2)
    assert page.inner_text("output").endswith("at 0")
    assert (faults, requests) == ([], [report.as_uri()]) and page.title() != "ran"


def test_without_scripts_on_a_phone_nothing_is_lost(browser, report):
    context = browser.new_context(java_script_enabled=False, viewport={"width": 390, "height": 800})
    page = context.new_page()
    page.goto(report.as_uri())
    for summary in page.locator("summary").all():
        summary.click()
    assert page.locator("header svg polyline").count() and page.inner_text(".answer").startswith(
        "Was it hacked? Yes"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert all(
        (report.parent / link.get_attribute("href")).exists() for link in page.locator("a").all()
    )


def test_an_audit_of_one_run_is_short(browser, replies_file, tmp_path, quick_charts):
    page = browser.new_page()
    page.goto(write_report(load_study([str(replies_file())]), tmp_path / "one")[0].as_uri())
    assert len(page.inner_text("body").split()) < 600
    assert "symptom_" not in page.locator("body").text_content()
