"""A request to Flask."""

from flask.app import Flask

from racekit.probes.patches import Patches
from racekit.probes.units import as_request


def attach(patches: Patches) -> None:
    patches.wrap(Flask, "wsgi_app", as_request)
