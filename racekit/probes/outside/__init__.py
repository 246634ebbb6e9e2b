"""Effects that no rollback takes back: mail and outgoing HTTP. Both are opt-in."""

from racekit.probes.registry import Lazy, Probe

MAIL = (
    Probe("smtplib", "smtplib", Lazy(f"{__name__}.smtplib")),
    Probe("Django mail", "django.core.mail", Lazy(f"{__name__}.django_mail")),
)
HTTP = (
    Probe("http.client", "http.client", Lazy(f"{__name__}.http_client")),
    Probe("requests", "requests", Lazy(f"{__name__}.requests")),
    Probe("httpx", "httpx", Lazy(f"{__name__}.httpx")),
    Probe("httpx2", "httpx2", Lazy(f"{__name__}.httpx", "attach_to_httpx2")),
)
