"""The command that opens psql on a scratch."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from psycopg.conninfo import make_conninfo

from racekit.postgres.dsn import SECRET_PARAMS


@dataclass(frozen=True)
class Psql:
    workspace: Path
    hidden_variables: Sequence[str]
    bindir: Path | None = None

    def command(self, params: Mapping[str, str]) -> str:
        shown = {name: value for name, value in params.items() if name not in SECRET_PARAMS}
        # The user's other shell is likely to have the variables that this one had.
        unset = list(self.hidden_variables)
        if password := params.get("password"):
            shown["passfile"] = str(self._write_passfile(password))
            if "PGPASSWORD" in os.environ:
                unset.append("PGPASSWORD")
        prefix = ["env", *(f"-u{name}" for name in unset)] if unset else []
        return shlex.join([*prefix, self._program(), make_conninfo("", **shown)])

    def _program(self) -> str:
        if self.bindir is None or shutil.which("psql"):
            return "psql"
        return shutil.which("psql", path=self.bindir) or "psql"

    def _write_passfile(self, password: str) -> Path:
        path = self.workspace / "pgpass"
        path.touch(mode=0o600)
        escaped = password.replace("\\", "\\\\").replace(":", "\\:")
        path.write_text(f"*:*:*:*:{escaped}\n", encoding="utf-8")
        return path
