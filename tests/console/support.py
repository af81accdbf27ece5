"""Drives the console in headless Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
PAGES = ["Cluster", "Datasources", "Compaction", "History", "Rules", "Tasks", "Iceberg", "Storage", "SQL"]

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--no-proxy-server"])


@contextmanager
def tab(browser, cluster, node=None, **options):
    """Yields a page at the sign-in form. A script that fails, or a request to anything but a node, fails the test."""
    homes, faults = tuple(it["http"] + "/" for it in cluster.nodes()), []
    with browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | options) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(homes) or faults.append(request.url))
        page.goto((node or cluster.nodes()[0])["http"])
        yield page
    assert not faults


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation")).to_be_visible()


@contextmanager
def signed_in(browser, cluster, **options):
    with tab(browser, cluster, **options) as page:
        sign_in(page, cluster.description()["token"])
        yield page


def visit(page, address):
    """Goes to a page, and returns the milliseconds until all of it is drawn."""
    return page.evaluate(
        """async (address) => {
            const started = performance.now();
            history.pushState(null, "", `#/${address}`);
            dispatchEvent(new Event("hashchange"));
            do await new Promise(requestAnimationFrame); while (document.querySelector("[aria-busy=true]"));
            return performance.now() - started;
        }""",
        address,
    )


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
