"""Fixtures for the tests that need a browser. The conftest.py beside them imports these."""

import os
import shutil

import pytest

HOSTILE = "</script><img src=x onerror=\"document.title='ran'\"> /* scripts */"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("neither chromium nor google-chrome is installed")
    with playwright.sync_playwright() as driver:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield driver.chromium.launch(executable_path=program, args=QUIET, chromium_sandbox=not is_root)


@pytest.fixture
def context(browser):
    """A laptop's window. An error in any of its pages' scripts fails the test."""
    with browser.new_context(viewport=dict(width=1366, height=768)) as context:
        errors = []
        context.on("weberror", lambda event: errors.append(event.error))
        yield context
        assert not errors
