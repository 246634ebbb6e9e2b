"""Mail and HTTP, sent only to servers on loopback that these tests start."""

import asyncio
import http.client
import http.server
import smtplib
import socketserver
import subprocess
import sys
import threading
import urllib.request
from contextlib import contextmanager
from email.message import EmailMessage
from pathlib import Path
from unittest import mock

import httpx
import pytest
import requests
from starlette.responses import Response
from starlette.testclient import TestClient

from racekit.probes import registry, stream
from racekit.probes.outside import HTTP, MAIL
from racekit.probes.publications import Publication, publishing


class Sent(stream.Listener):
    def __init__(self):
        self.seen = []

    def after_publish(self, publication):
        self.seen.append((publication.category, publication.library, publication.job))


class Web(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(204)
        self.end_headers()


class Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220\r\n")
        for line in self.rfile:
            if line.lower() == b"data\r\n":
                self.wfile.write(b"354\r\n")
                list(iter(self.rfile.readline, b".\r\n"))
            self.wfile.write(b"221\r\n" if line.lower() == b"quit\r\n" else b"250\r\n")


@contextmanager
def serving(handler):
    with socketserver.TCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.fixture
def sent(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    listener = Sent()
    with registry.probing(MAIL + HTTP), stream.listening(listener):
        yield listener.seen


async def post_async(url, **options):
    async with httpx.AsyncClient(**options) as client:
        return await client.post(url)


@pytest.mark.parametrize(
    ("library", "credentials", "post"),
    [
        ("http.client", "", lambda url: urllib.request.urlopen(url, b"").status),
        ("requests", "ann:secret@", lambda url: requests.post(url).status_code),
        ("httpx", "ann:secret@", lambda url: httpx.post(url).status_code),
        ("httpx", "ann:secret@", lambda url: asyncio.run(post_async(url)).status_code),
    ],
)
def test_a_request_is_named_by_method_and_host_alone(sent, library, credentials, post):
    with serving(Web) as port:
        assert post(f"http://{credentials}127.0.0.1:{port}/hooks/secret?token=secret") == 204
    assert sent == [("http", library, "POST 127.0.0.1")]


def test_faked_transports_are_seen(sent, monkeypatch):
    def answer(adapter, request, **_):
        response = requests.Response()
        response.status_code, response.request = 204, request
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", answer)
    requests.post("http://pay.invalid/charge")
    transport = httpx.MockTransport(lambda _: httpx.Response(204))
    httpx.Client(transport=transport).put("http://pay.invalid/charge")
    assert [job for _, _, job in sent] == ["POST pay.invalid", "PUT pay.invalid"]


def test_a_mock_is_not_taken_for_the_application(sent):
    transport = mock.Mock(**{"handle_request.return_value": httpx.Response(204)})
    httpx.Client(transport=transport).put("http://pay.invalid/charge")
    assert sent == [("http", "httpx", "PUT pay.invalid")]


def test_a_job_from_a_response_hook_is_not_hidden_by_its_request(sent):
    def enqueue(response, **_):
        with publishing(Publication("queue", "audit")):
            pass

    with serving(Web) as port:
        requests.post(f"http://127.0.0.1:{port}/", hooks={"response": enqueue})
    assert sent == [("job", "queue", "audit"), ("http", "requests", "POST 127.0.0.1")]


def test_calls_into_the_application_are_not_outgoing(sent):
    def wsgi(environ, start_response):
        start_response("204 No Content", [])
        return []

    asgi, url = Response(status_code=204), "http://shop.invalid/"
    responses = [
        httpx.Client(transport=httpx.WSGITransport(wsgi)).post(url),
        asyncio.run(post_async(url, transport=httpx.ASGITransport(asgi))),
        TestClient(asgi).post(url),
    ]
    assert [response.status_code for response in responses] == [204] * 3
    assert sent == []


def test_smtp(sent):
    with serving(Mailbox) as port, smtplib.SMTP("127.0.0.1", port, "localhost") as client:
        assert client.send_message(EmailMessage(), "shop@shop.invalid", ["ann@shop.invalid"]) == {}
    assert sent == [("mail", "smtplib", "mail")]


def test_django_mail_is_reported_once_for_each_call():
    script = Path(__file__).parent / "scripts" / "django_mail.py"
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.split() == ["mail", "mail", "4"]


def test_removal_restores_the_libraries():
    def methods():
        return http.client.HTTPConnection.endheaders, requests.Session.send, smtplib.SMTP.sendmail

    before = methods()
    with registry.probing(MAIL + HTTP):
        assert not set(methods()) & set(before)
    assert methods() == before
