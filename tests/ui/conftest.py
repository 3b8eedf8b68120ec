import os
from urllib.parse import urljoin

import pytest

from tests.ui.browsing import CHROMIUM, Visit, chromium, jupyter, serving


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


@pytest.fixture(scope="session")
def panel_url(tmp_path_factory):
    with serving(["-m", "tests.ui.panel_server"], tmp_path_factory.mktemp("panel")) as url:
        yield url


@pytest.fixture
def live(visit, panel_url):
    """Opens the Panel page on what a function of runs.py or programs.py gives."""

    def live(name=""):
        visit.context.request.get(panel_url, max_redirects=0)
        return visit.open(urljoin(panel_url, f"/?tab={name}"))

    return live


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """The folder that JupyterLab shows, and the function that gives its addresses."""
    home = tmp_path_factory.mktemp("lab")
    with jupyter(home) as address:
        yield home / "kbench-notebooks", address
