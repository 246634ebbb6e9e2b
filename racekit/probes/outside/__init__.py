"""Effects that no rollback takes back: mail and outgoing HTTP. Both are opt-in."""

from racekit.probes.registry import Probe

MAIL = (
    Probe("smtplib", "smtplib", "outside.smtplib"),
    Probe("Django mail", "django.core.mail", "outside.django_mail"),
)
HTTP = (
    Probe("http.client", "http.client", "outside.http_client"),
    Probe("requests", "requests", "outside.requests"),
    Probe("httpx", "httpx", "outside.httpx"),
    Probe("httpx2", "httpx2", "outside.httpx2"),
)
