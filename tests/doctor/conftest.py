from tests.queue.conftest import table  # noqa: F401
