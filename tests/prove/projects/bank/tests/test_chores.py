from unittest import mock

import pytest

import bank
import chores

PLAIN = [
    "removes_a_tree",
    "removes_by_an_imported_name",
    "removes_on_a_thread",
    "removes_in_a_pool",
    "overwrites_through_a_link",
    "archives",
    "exports",
    "runs_a_program",
    "starts_an_interpreter",
    "locks_then_reports",
    "keeps_to_itself",
    "clears_an_index",
    "reads_a_warehouse",
]


@pytest.mark.parametrize("name", PLAIN)
def test_mocked(db, name):
    with mock.patch.object(job := getattr(chores, name), "delay"):
        bank.close_account(db, job)


def test_upload(db, tmp_path):
    (upload := tmp_path / "upload.csv").write_text("1,2")
    bank.close_account(db, chores.consumes_an_upload, str(upload))
