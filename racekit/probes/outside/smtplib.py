"""smtplib. `send_message` ends in `sendmail`."""

from __future__ import annotations

import smtplib
from typing import Any

from racekit.probes.outside.sending import sending
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication


def attach(patches: Patches) -> None:
    patches.wrap(smtplib.SMTP, "sendmail", _observe)


def _observe(original: Function) -> Function:
    def observed(*args: Any, **kwargs: Any) -> Any:
        with sending(Publication("smtplib", "mail", category="mail")):
            return original(*args, **kwargs)

    return observed
