import pytest

from tests.manual.following import PAGES, Manual, name_of_test
from tests.redis_server import redis_url  # noqa: F401


@pytest.fixture
def manual(request, tmp_path):
    """The page after which the test is named."""
    (page,) = (page for page in PAGES if name_of_test(page) == request.node.name)
    return Manual(page, tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    result = yield
    if manual := pyfuncitem.funcargs.get("manual"):
        assert manual.unused == [], "the test of this page must run these blocks too"
    return result
