"""Puts one rig through its paces, and writes what was heard as JSON.

It has a process to itself, because these libraries keep global state.
"""

import asyncio
import faulthandler
import importlib
import inspect
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from racekit.libraries import QUEUES
from racekit.probes import stream
from racekit.probes.mocks import MOCKS
from racekit.probes.registry import probing
from tests.probes.queues.listener import Heard
from tests.probes.queues.rigs import common

loop = asyncio.new_event_loop()


def call(function, *args):
    result = function(*args)
    return loop.run_until_complete(result) if inspect.iscoroutine(result) else result


def summary(publication):
    values = [*publication.args, *publication.kwargs.values()]
    default_alias = SimpleNamespace(library="Django", alias="default", session=None)
    fields = ("library", "job", "job_id", "delayed", "mocked", "stand_in", "stored_by", "withheld")
    return {
        **{name: getattr(publication, name) for name in fields},
        "values": [value.decode() if isinstance(value, bytes) else value for value in values],
        "has_function": callable(publication.function),
        "has_result": publication.result is not None,
        "uses_django": publication.would_use and publication.would_use(default_alias),
        "parts": len(publication.parts),
    }


def exercise(name, order, expected_runs):
    if order == "library-first":
        importlib.import_module(name)
    heard, report = Heard(), {}

    def take():
        taken, heard.published = heard.published, []
        return [summary(publication) for publication in taken]

    with stream.listening(heard):
        with probing(QUEUES + MOCKS):
            rig = importlib.import_module(name)
            call(getattr(rig, "prepare", list))
            call(rig.send, "good")
            call(rig.send, "bad")
            if common.MODE != "inline":
                call(rig.work, lambda: heard.wait_for_runs(expected_runs))
            report["sent"], report["callers"] = take(), list(heard.callers)
            report["bodies"] = list(common.bodies)
            report["runs"] = [
                {**summary(job), "attempt": attempt, "error": error and type(error).__name__}
                for job, attempt, error in heard.runs
            ]
            call(rig.send_later, "later")
            report["later"] = take()
            for way in ("send_directly", "send_twice"):
                if hasattr(rig, way):
                    call(getattr(rig, way), "again")
                    report[way] = take()
            with mock.patch.object(*rig.mock_point) as replacement:
                call(rig.send, "mocked")
            report["mocked"], report["mock_calls"] = take(), replacement.call_count
            if hasattr(rig, "atomic"):
                with rig.atomic():
                    call(rig.send, "deferred")
                    with mock.patch.object(*rig.mock_point):
                        call(rig.send, "mocked")
                    report["before_commit"] = take()
                report["after_commit"] = take()
            report["problems"] = [probe.problem for probe in QUEUES + MOCKS if probe.problem]
        call(rig.send, "unobserved")
        report["after_removal"] = take()
    return report | {"blind_spots": heard.blind_spots}


if __name__ == "__main__":
    faulthandler.dump_traceback_later(150, exit=True)
    rig_name, import_order, runs, output = sys.argv[1:]
    found = exercise(f"tests.probes.queues.rigs.{rig_name}", import_order, int(runs))
    Path(output).write_text(json.dumps(found))
