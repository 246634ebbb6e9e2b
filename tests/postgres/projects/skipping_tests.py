import pytest


def test_docker():
    pytest.skip("No Docker engine answers")


def test_other():
    pytest.skip("no server")


@pytest.mark.xfail
def test_known_failure():
    raise AssertionError
