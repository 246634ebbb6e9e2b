"""The soak's `racekit queue work` and `racekit queue relay` processes."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# A role and a batch size for each process. Batches of one take a path of their own.
POSTS = [("work", 1), ("work", 10), ("work", 50), ("work", 50), ("relay", 1), ("relay", 20)]


class Crew:
    def __init__(self, dsn, folder, broker_url):
        self._dsn, self.log = dsn, folder / "crew.log"
        self._environment = os.environ | {"SOAK_FOLDER": str(folder), "SOAK_BROKER": broker_url}
        self._numbers = itertools.count()
        self._posts, self.names = {}, {}

    def start(self):
        for post in POSTS:
            self._hire(*post)

    def pids(self, role):
        return [pid for pid, (_, its_role, _) in self._posts.items() if its_role == role]

    def kill_and_replace(self, pid):
        self._hire(*self._kill(pid))

    def exited(self):
        return [pid for pid, (process, *_) in self._posts.items() if process.poll() is not None]

    def close(self):
        for pid in list(self._posts):
            self._kill(pid)

    def _kill(self, pid):
        process, *post = self._posts.pop(pid)
        del self.names[pid]
        process.kill()
        process.wait()
        return post

    def _hire(self, role, batch_size):
        name = f"soak{next(self._numbers)}"
        command = [sys.executable, "-m", "racekit", "queue", role]
        command += [f"benchmarks.soaking.handlers:{role}", "--queue", role]
        command += ["--batch-size", str(batch_size)]
        environment = self._environment | {"RACEKIT_DSN": f"{self._dsn} application_name={name}"}
        with self.log.open("ab") as log:
            process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        self._posts[process.pid], self.names[process.pid] = (process, role, batch_size), name
