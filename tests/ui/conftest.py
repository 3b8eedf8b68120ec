import os

import pytest

from tests.ui.browsing import CHROMIUM, Visit, chromium


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        refuse = pytest.fail if os.environ.get("KBENCH_REQUIRE_BROWSER") == "1" else pytest.skip
        refuse("There is no chromium on the PATH.")
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Fails the test if a page logs an error or asks for anything from outside."""
    profile = Visit(browser)
    yield profile
    profile.context.close()
    assert (profile.errors, profile.outside) == ([], [])
