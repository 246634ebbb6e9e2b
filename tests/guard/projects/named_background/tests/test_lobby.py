from fastapi.testclient import TestClient

from lobby import web


def test_unsafe():
    assert TestClient(web).post("/last").is_success


def test_safe():
    assert TestClient(web).post("/first").is_success
