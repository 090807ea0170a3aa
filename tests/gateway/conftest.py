import pytest

from fixtures.browser import new_page
from fixtures.sites import running_site


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    """A real daemon with the default security, and a user of each role."""
    shared_site.settle()
    return shared_site


@pytest.fixture(scope="session")
def shared_exposed_site(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("exposed"), exposed=True) as site:
        yield site


@pytest.fixture
def exposed(shared_exposed_site):
    """The same after `pidnn expose`, though kept to loopback."""
    shared_exposed_site.settle()
    return shared_exposed_site


@pytest.fixture
async def page(require_program):
    async with new_page(require_program("chromium")) as page:
        yield page
