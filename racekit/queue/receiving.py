"""A consumer's guard against a message that is delivered twice."""

from __future__ import annotations

from typing import Any

from racekit.deferral import clients
from racekit.queue import schema

# The lock that the INSERT takes anyway. The server refuses it outside a transaction.
_REQUIRE_TRANSACTION = "LOCK racekit_received IN ROW EXCLUSIVE MODE"
_RECEIVE = (
    "INSERT INTO racekit_received (message_id) VALUES (%s) ON CONFLICT DO NOTHING RETURNING true"
)
_NO_TRANSACTION = {
    "25P01": "first_delivery must be inside the transaction that acts on the message. "
    "Outside one, the id would be recorded at once, and the retry of a failure would be dropped."
}


async def afirst_delivery(using: Any, message_id: str) -> bool:
    """Whether this message is new. Call it inside the transaction that acts on the message.

    The record commits or rolls back with that work. A repeat that comes meanwhile waits for it.
    """
    # As text, None would make every later message without an id a repeat.
    if not message_id:
        raise ValueError("first_delivery needs the message's id, and got none")
    with clients.explaining(schema.NOT_INSTALLED | _NO_TRANSACTION):
        if clients.may_autocommit(using):
            await clients.avalue(using, _REQUIRE_TRANSACTION, [])
        return bool(await clients.avalue(using, _RECEIVE, [str(message_id)]))


first_delivery = clients.blocking(afirst_delivery)
