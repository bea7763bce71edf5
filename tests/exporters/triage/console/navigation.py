"""Navigation and locators for tests that drive the console through Playwright."""

from playwright.sync_api import expect


def open_path(page, path):
    """Navigate to `path`, even if it is the current one, and wait until it is rendered."""
    page.evaluate(
        """(path) => new Promise((resolve) => {
          addEventListener("hashchange", () => resolve(), { once: true });
          history.replaceState(history.state, "", location.hash + "&");
          location.hash = `#/${path}`;
        })""",
        path,
    )
    wait_for_load(page)


def wait_for_load(page):
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")


def refresh_page(page):
    """Run the next poll immediately, and wait for its render."""
    page.evaluate("import('/ui/live.js').then((live) => live.refreshPage())")


def get_card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)
