import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 30_000
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright's running event loop prevents asynchronous tests from starting their own."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not installed (on Debian: apt-get install chromium)")
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS) as launched,
    ):
        yield launched


@pytest.fixture(scope="module")
def reused_page(browser):
    """Opening a window costs about as much CPU as loading the console."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        yield context.new_page()


@pytest.fixture
def open_console(reused_page):
    """Open a console page. The test fails on a script error, a CSP violation or a cross-origin request."""
    page, violations = reused_page, []

    def add_listener(event, listener):
        page.on(event, listener)
        cleanup.callback(page.remove_listener, event, listener)

    def open_page(api, path="", color_scheme="light"):
        page.set_viewport_size({"width": 1440, "height": 900})
        page.emulate_media(color_scheme=color_scheme)
        add_listener("pageerror", lambda error: violations.append(error))
        add_listener("console", lambda message: "Policy" in message.text and violations.append(message.text))
        add_listener("request", lambda request: request.url.startswith(api.url) or violations.append(request.url))
        page.goto(f"{api.url}/ui/#token={api.token}" if api.token else f"{api.url}/ui/")
        cleanup.callback(page.evaluate, "localStorage.clear()")
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        if path:
            page.goto(f"{api.url}/ui/#/{path}")
        return page

    with ExitStack() as cleanup:
        cleanup.callback(page.goto, "about:blank")
        yield open_page
        for other_page in page.context.pages[1:]:
            other_page.close()
    assert violations == []
