"""The machine's own Chromium, under Playwright."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
# For each canvas, whether anything was painted on it.
DRAWN = """(all) => all.map((c) =>
    c.getContext('2d').getImageData(0, 0, c.width, c.height).data.some((x) => x))"""


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("there is no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
