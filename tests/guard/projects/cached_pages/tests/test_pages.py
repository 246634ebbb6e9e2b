import pytest

from pages import editing


@pytest.fixture(autouse=True)
def _database(db): ...


@pytest.mark.parametrize("name", ["deletes", "sets_many", "clears", "deletes_in_a_thread"])
def test_unsafe(name):
    editing.edit(getattr(editing, name))


@pytest.mark.parametrize(
    "name",
    [
        "deletes_on_commit",
        "sets_in_the_database",
        "counts_and_reads",
        "saves_a_session",
        "awaits_a_query",
        "starts_a_thread_on_commit",
        "mails",
    ],
)
def test_safe(name, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        editing.edit(getattr(editing, name))
