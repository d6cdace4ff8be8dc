"""Fixtures that drive the system's Chromium against a live server, and accessibility checks with axe."""

import os
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.conf import settings
from django.db import connections
from django.test import Client
from playwright.sync_api import sync_playwright

WCAG_AA = {"runOnly": ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"], "resultTypes": ["violations"]}


@pytest.fixture(scope="module")
def chromium(django_db_setup):
    """Launch Chromium for one module: while Playwright runs, this thread's event loop makes `asyncio.run` fail."""
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not executable:
        pytest.skip("Chromium is not installed, so the browser tests were skipped.")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setitem(os.environ, "DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser
        browser.close()
        connections.close_all()


@pytest.fixture
def open_browser_page(chromium, live_server, transactional_db):
    """Yield a function that opens `path` as `user`. A script error or CSP violation fails the test."""
    contexts, errors = [], []

    def record_csp_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def open_page(user, path="/admin/", **options):
        context = chromium.new_context(
            base_url=live_server.url, **{"viewport": {"width": 1440, "height": 900}, **options}
        )
        contexts.append(context)
        if user:
            client = Client()
            client.force_login(user)
            name = settings.SESSION_COOKIE_NAME
            context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", record_csp_violation)
        page.goto(path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


def find_accessibility_violations(page):
    """Return the WCAG AA violations that axe finds in `page`, and one more if it overflows horizontally."""
    violations = Axe().run(page, options=WCAG_AA).response["violations"]
    errors = [f"{violation['id']}: {node['html'][:150]}" for violation in violations for node in violation["nodes"]]
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        errors.append("The page is wider than the viewport.")
    return errors
