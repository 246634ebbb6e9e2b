"""Handlers for the command to load, and two that it must refuse."""

import sys


def fail(job):
    raise ValueError("[bold]no such order")


def wait_for_a_line(job):
    print("started", flush=True)
    sys.stdin.readline()


handlers = {"fail": fail, "wait": wait_for_a_line}
misnamed, no_argument = {"fail": "app.fail"}, lambda: None
