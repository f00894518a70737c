from tests.chromium import browser, context  # noqa: F401
