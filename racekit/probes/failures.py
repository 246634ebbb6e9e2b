"""What a statement's error says about its transaction, whichever library raised it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

# The connection failed, the server is going down, or it says itself that it does not know.
_SQLSTATES_IN_DOUBT = ("08", "57P", "58", "XX", "40003")


class Mysql(Enum):
    """What a failed statement means on MySQL and MariaDB."""

    NOT_RUN = auto()
    STATEMENT_UNDONE = auto()
    ROLLED_BACK = auto()
    MAY_HAVE_ROLLED_BACK = auto()
    CUT_OFF = auto()


_MYSQL_ERRORS = {
    0: Mysql.NOT_RUN,  # The driver knew that the connection was closed.
    1064: Mysql.NOT_RUN,  # Syntax error.
    2014: Mysql.NOT_RUN,  # An earlier result is still unread.
    1213: Mysql.ROLLED_BACK,  # Deadlock.
    1614: Mysql.ROLLED_BACK,  # Deadlock in an XA transaction.
    3101: Mysql.ROLLED_BACK,  # Group replication found a conflict.
    1020: Mysql.MAY_HAVE_ROLLED_BACK,  # A row changed since the snapshot.
    1205: Mysql.MAY_HAVE_ROLLED_BACK,  # Lock wait timeout.
    1206: Mysql.MAY_HAVE_ROLLED_BACK,  # The lock table is full.
    1053: Mysql.CUT_OFF,  # The server is shutting down.
    1927: Mysql.CUT_OFF,  # The connection was killed.
}
_MYSQL_CLIENT_ERRORS = range(2000, 3000)


def sqlstate_of(error: BaseException) -> str | None:
    """PostgreSQL's code for an error, also behind the errors of Django and SQLAlchemy."""
    for each in _with_causes(error):
        if state := getattr(each, "sqlstate", None) or getattr(each, "pgcode", None):
            return str(state)
    return None


def is_refusal(error: BaseException) -> bool:
    """Whether PostgreSQL or SQLite answered the statement, and its answer was no."""
    if any(hasattr(each, "sqlite_errorcode") for each in _with_causes(error)):
        return True
    state = sqlstate_of(error)
    return state is not None and not state.startswith(_SQLSTATES_IN_DOUBT)


def on_mysql(error: BaseException) -> Mysql:
    for each in _with_causes(error):
        if not isinstance(each, OSError) and each.args and isinstance(code := each.args[0], int):
            other = Mysql.CUT_OFF if code in _MYSQL_CLIENT_ERRORS else Mysql.STATEMENT_UNDONE
            return _MYSQL_ERRORS.get(code, other)
    # Django refuses a commit inside an atomic block before it sends anything.
    is_misuse = type(error).__name__ == "TransactionManagementError"
    return Mysql.NOT_RUN if is_misuse else Mysql.CUT_OFF


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    # SQLAlchemy wraps its adapter's error, which wraps asyncpg's.
    cause: BaseException | None = error
    for _ in range(3):
        if cause is not None:
            yield cause
            cause = cause.__cause__
