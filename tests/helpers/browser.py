"""Pages in headless Chromium."""

import shutil
from contextlib import contextmanager

import pytest

HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def launched():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def opened(path):
    """The page, which must neither fail nor ask for anything beyond itself."""
    with launched() as browser:
        page, problems, requests = browser.new_page(offline=True), [], []
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert problems == [] and requests == [path.as_uri()] and page.title() != "run"
