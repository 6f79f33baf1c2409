import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import require


@pytest.fixture(scope="module")
def browser():
    require(program := shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        # No name resolves, so nothing but a loopback address can be reached.
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[only_here])
