"""How a user names a job, in any setting or argument."""

from __future__ import annotations

from fnmatch import fnmatchcase


def names_job(pattern: str, job: str) -> bool:
    """By its whole name, by the last parts of it, or with wildcards."""
    return job == pattern or fnmatchcase(job, pattern) or job.endswith(f".{pattern}")
