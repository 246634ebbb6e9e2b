"""Where published messages wait. The scheduler decides which is taken next."""

from __future__ import annotations

import secrets
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from racekit.errors import RacekitError
from racekit.postgres.signals import cleanup_stack, uninterrupted
from racekit.postgres.workspace import enter_workspace


class MemoryBroker:
    """A broker in this process. A message is ready, then taken, then acknowledged or given back."""

    def __init__(self) -> None:
        self._ready: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()

    def clear(self) -> None:
        self._ready.clear()
        self._taken.clear()

    def publish(self, message: str) -> None:
        self._ready[message] += 1

    def take(self, message: str) -> bool:
        return _move(message, self._ready, self._taken)

    def acknowledge(self, message: str) -> None:
        _move(message, self._taken, Counter())

    def give_back(self, message: str) -> bool:
        """Requeue the message of a dead worker. Returns False if it was already acknowledged."""
        return _move(message, self._taken, self._ready)


def _move(message: str, source: Counter[str], target: Counter[str]) -> bool:
    if present := source[message] > 0:
        source[message] -= 1
        target[message] += 1
    return present


_PATIENCE, _BETWEEN_PINGS = 30, 0.005
# Keys expire, so that a run which is killed leaves nothing behind.
_KEY_SECONDS = 3600
_MOVE = """
    if redis.call('LREM', KEYS[1], 1, ARGV[1]) == 0 then return 0 end
    redis.call('RPUSH', KEYS[2], ARGV[1])
    return redis.call('EXPIRE', KEYS[2], ARGV[2])
"""
# The shell stops Redis when its standard input closes, which happens however racekit ends.
_SUPERVISED = '"$0" --port 0 --unixsocket "$1" --save "" --dir "$2" & read _; kill $!; wait'


class RedisBroker(MemoryBroker):
    def __init__(self, client: Any) -> None:
        prefix = f"racekit:{{{secrets.token_hex(8)}}}"
        self._client, self._keys = client, (f"{prefix}:ready", f"{prefix}:taken")
        self._move = client.register_script(_MOVE)

    def clear(self) -> None:
        self._client.delete(*self._keys)

    def publish(self, message: str) -> None:
        ready = self._keys[0]
        self._client.pipeline().rpush(ready, message).expire(ready, _KEY_SECONDS).execute()

    def take(self, message: str) -> bool:
        return bool(self._move(self._keys, [message, _KEY_SECONDS]))

    def acknowledge(self, message: str) -> None:
        self._client.lrem(self._keys[1], 1, message)

    def give_back(self, message: str) -> bool:
        return bool(self._move(self._keys[::-1], [message, _KEY_SECONDS]))


@contextmanager
def open_broker(choice: str | None) -> Iterator[MemoryBroker]:
    """None for the in-process broker, `redis` for a throwaway server, or a Redis URL."""
    if choice is None:
        yield MemoryBroker()
        return
    try:
        import redis
    except ImportError:
        raise RacekitError("--broker needs the Redis client. Type: pip install redis") from None
    with cleanup_stack() as stack:
        throwaway = choice.lower() == "redis"
        try:
            url = _start_server(stack) if throwaway else choice
            client = redis.Redis.from_url(url, socket_connect_timeout=5, socket_timeout=_PATIENCE)
            stack.enter_context(client)
            where = urlsplit(url).hostname or urlsplit(url).path
        except ValueError:
            raise RacekitError(
                "--broker takes redis, or a URL such as redis://host:6379/0."
            ) from None
        # A server that racekit has just started takes a moment to answer.
        deadline = time.monotonic() + (_PATIENCE if throwaway else 0)
        while time.monotonic() < deadline:
            with suppress(redis.ConnectionError):
                client.ping()
                break
            time.sleep(_BETWEEN_PINGS)
        try:
            broker = RedisBroker(client)
            broker.clear()
            try:
                yield broker
            finally:
                broker.clear()
        except redis.RedisError as error:
            raise RacekitError(f"Redis at {where} failed: {error} Check --broker.") from None


def _start_server(stack: ExitStack) -> str:
    if (program := shutil.which("redis-server") or shutil.which("valkey-server")) is None:
        raise RacekitError("there is no redis-server on PATH. Install it, or give --broker a URL.")
    folder = enter_workspace(stack)
    command = ["sh", "-c", _SUPERVISED, program, str(folder / "redis"), str(folder)]
    with uninterrupted():
        stack.enter_context(
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
            )
        )
    return f"unix://{folder / 'redis'}"
