"""Keeps what the queue probes say."""

import threading

from racekit.probes import stacks, stream

PATIENCE_SECONDS = 120


class Heard(stream.Listener):
    def __init__(self):
        self.published, self.callers, self.runs, self.blind_spots = [], [], [], []
        self._changed = threading.Condition()

    @property
    def jobs(self):
        return [(each.job.rpartition(".")[2], *each.args) for each in self.published]

    def before_publish(self, publication):
        self.callers.append([code.co_name for code, _ in stacks.capture()])

    def after_publish(self, publication):
        self.published.append(publication)

    def on_finish(self, unit):
        with self._changed:
            self.runs.append((unit.job, unit.attempt, unit.error))
            self._changed.notify_all()

    def on_blind_spot(self, what):
        self.blind_spots.append(what)

    def wait_for_runs(self, count):
        with self._changed:
            assert self._changed.wait_for(lambda: len(self.runs) >= count, PATIENCE_SECONDS)
