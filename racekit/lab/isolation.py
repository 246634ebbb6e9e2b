"""PostgreSQL's isolation levels, as they are typed on the command line."""

from enum import StrEnum


class Isolation(StrEnum):
    READ_COMMITTED = "read-committed"
    REPEATABLE_READ = "repeatable-read"
    SERIALIZABLE = "serializable"
