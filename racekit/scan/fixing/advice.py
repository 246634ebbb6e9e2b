"""The words around a fix that the scan and the guard both print."""

from racekit.libraries import library_named

NO_REWRITE = "No rewrite is safe here."
CALL_INSTALL = "Call racekit.install() once, at start-up."
UNDER_TEST_CASE = (
    "Under TestCase or pytest-django's db, on_commit callbacks never run. A test that expects "
    "the job needs `with self.captureOnCommitCallbacks(execute=True):` around its call, or the "
    "fixture django_capture_on_commit_callbacks."
)
UNDER_A_WRAPPER = (
    "A transaction that wraps each test never commits, so the job would wait for ever. Call "
    "racekit.ignore_transaction(connection) in the fixture that opens it."
)
STORE_WITH_THE_WRITES = "Store the job through the connection that holds the writes:"


def same_connection_call(library: str, *, django: bool) -> str:
    """For a queue that is a table: the call that makes its job commit with the writes."""
    return "" if django else library_named(library).fix or ""
