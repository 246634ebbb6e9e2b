"""The account that runs the server: the caller's own, except that PostgreSQL refuses root."""

import os
import pwd
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from racekit.errors import RacekitError

UNPRIVILEGED_ACCOUNTS = ("postgres", "nobody")


@dataclass(frozen=True)
class SystemAccount:
    uid: int
    gid: int

    @classmethod
    def for_server(cls) -> Self:
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        for name in UNPRIVILEGED_ACCOUNTS:
            with suppress(KeyError):
                entry = pwd.getpwnam(name)
                return cls(entry.pw_uid, entry.pw_gid)
        raise RacekitError(
            "PostgreSQL does not run as root, and there is no `postgres` or `nobody` account to "
            "run it. Run racekit as an ordinary user, or pass --dsn."
        )

    @classmethod
    def owning(cls, path: Path) -> Self:
        status = path.stat()
        return cls(status.st_uid, status.st_gid)

    @property
    def is_caller(self) -> bool:
        return self.uid == os.geteuid()

    @property
    def popen_options(self) -> dict[str, Any]:
        return {} if self.is_caller else {"user": self.uid, "group": self.gid, "extra_groups": []}

    def can_execute(self, path: Path) -> bool:
        """Whether this account can run the program, or enter the directory."""
        if self.is_caller:
            return os.access(path, os.X_OK)
        return self._shell('test -x "$1"', str(path))

    def quit(self, pid: int) -> None:
        """Send SIGQUIT with this account's rights, as the pid is from a file that it can write."""
        self._shell('kill -s QUIT "$1"', str(pid))

    def hand_over(self, tree: Path) -> None:
        if not self.is_caller:
            # The top goes last, so the account cannot swap a path while root works below it.
            for path in (*tree.rglob("*"), tree):
                os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def _shell(self, script: str, argument: str) -> bool:
        command = ["/bin/sh", "-c", script, "sh", argument]
        finished = subprocess.run(command, capture_output=True, env={}, **self.popen_options)
        return finished.returncode == 0
