"""The report in real Chromium."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

from support import HOSTILE, LEAKING

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
BREAKS_OUT = "</title></svg></pre></style>\"'><script>alert(1)</script><link rel=stylesheet href=//a.invalid>"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def opened(browser, path, **options):
    """Fails on any request, message, error or dialog."""
    events = []
    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        yield page
    assert events == [path.as_uri()]


@pytest.fixture
def report(cli, example):
    cli("report", example)
    return example / "report.html"


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def brightness(page, name):
    colour = page.evaluate(f"getComputedStyle(document.body).{name}")
    return sum(map(int, colour.strip("rgb()").split(","))) / 3


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP])
def test_the_first_screen_has_the_findings_and_the_grid_without_javascript(browser, report, viewport):
    with opened(browser, report, viewport=viewport, java_script_enabled=False) as page:
        for selector in (".findings", ".grid"):
            box = page.locator(selector).bounding_box()
            assert box["y"] + box["height"] < viewport["height"]
        assert overflow(page) == 0
        page.locator(".grid .leak").click()
        assert "572 kB a step" in page.locator(":target").inner_text()


def test_a_series_is_switched_off_without_javascript(browser, report):
    with opened(browser, report, java_script_enabled=False) as page:
        chart = page.locator("figure").first
        chart.get_by_label("tf-2.0 (2.0.4)").uncheck()
        assert [series.is_visible() for series in chart.locator("g.series").all()] == [False, True]


def test_dark_mode_is_dark_but_prints_light_with_the_script_shown(browser, report):
    with opened(browser, report, color_scheme="dark") as page:
        script = page.locator("pre.numbered").first
        assert brightness(page, "backgroundColor") < 40 < 200 < brightness(page, "color")
        assert not script.evaluate("listing => listing.checkVisibility()")
        page.emulate_media(media="print")
        assert brightness(page, "color") < 40 < 200 < brightness(page, "backgroundColor")
        assert script.evaluate("listing => listing.checkVisibility()")


def test_hostile_names_and_logs_stay_text(browser, cli):
    source = f"""
        {HOSTILE + BREAKS_OUT!r}
        # /// script
        # [tool.leakmatrix]
        # links = ["javascript:alert(1)"]
        # variants.'{BREAKS_OUT.replace("'", "")}' = {{ SIZE = 9000 }}
        # ///
    """.replace("\n        ", "\n")
    script = cli.script(f"{source.rstrip()}\n{LEAKING}raise ValueError(__doc__ + 'W' * 500)", f"{HOSTILE}.py")
    cli("run", script, "--on=current", "--variant=all", "--explain", "--out=run", "--", BREAKS_OUT, status=3)
    cli("issue", "run", "--out=bundle")
    for folder in ("run", "bundle"):
        # Without the page's own policy, so that escaping alone is what is tested.
        with opened(browser, cli.folder / folder / "report.html", viewport=PHONE, bypass_csp=True) as page:
            assert page.locator("script, img, link[rel=stylesheet], a[href^=javascript]").count() == 0
            assert "<img src=x onerror=alert(1)>" in page.locator(".findings dt").inner_text()
            assert BREAKS_OUT in page.locator("details[open] pre").first.inner_text()
            assert "<script>alert(1)</script>" in page.locator("figcaption").nth(1).inner_text()
            assert overflow(page) == 0
