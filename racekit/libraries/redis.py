"""Redis as a broker: channels, streams and lists. A pipeline publishes at `execute`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, Unbuilt, builds
from racekit.probes.enqueues.messages import is_applications, message, together
from racekit.probes.enqueues.wrapping import observe, observed
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, Route

_PACKAGES = ("redis", "fakeredis", "flask_redis")
MESSAGES, LISTS = Route("Redis", _PACKAGES), Route("Redis", _PACKAGES, also_data=True)
_METHODS = {
    **dict.fromkeys(("publish", "spublish", "xadd"), MESSAGES),
    **dict.fromkeys(("lpush", "rpush", "lpushx", "rpushx"), LISTS),
}
_COMMANDS: dict[object, Route] = {
    spelling: route
    for name, route in _METHODS.items()
    for spelling in (name, name.upper(), name.encode(), name.upper().encode())
}


def attach(name: str, patches: Patches) -> None:
    module = sys.modules[name]
    _observe_client(patches, module.Redis, module.Pipeline)
    # After WATCH, a pipeline sends each command at once.
    patches.wrap(module.Pipeline, "immediate_execute_command", _filtering)


def attach_to_cluster(name: str, patches: Patches) -> None:
    module = sys.modules[name]
    _observe_client(patches, module.RedisCluster, module.ClusterPipeline)


def attach_to_package(patches: Patches) -> None:
    import redis.asyncio

    for package in (redis, redis.asyncio):
        call_registry.declare_function(patches, package.from_url, builds(package.Redis))
    for name in _METHODS:
        call_registry.declare_telltale(patches, name, partial(_call_on_a_mock, name))
    call_registry.declare_telltale(patches, "pipeline", _PIPELINE)
    queueing = {name: BuilderMethod(partial(_MockedPipeline.add, name)) for name in _METHODS}
    execute = EnqueueMethod(_MockedPipeline.execute)
    call_registry.declare_client(patches, _MockedPipeline, execute=execute, **queueing)


def attach_to_django_redis(patches: Patches) -> None:
    import django_redis
    from redis import Redis

    call_registry.declare_function(patches, django_redis.get_redis_connection, builds(Redis))


def _observe_client(patches: Patches, client: Any, pipeline: Any) -> None:
    patches.wrap(client, "execute_command", _filtering)
    patches.wrap(pipeline, "execute_command", _queueing)
    observe(patches, pipeline, "execute", _execute)
    call_registry.declare_client(
        patches,
        client,
        pipeline=_PIPELINE,
        execute_command=EnqueueMethod(_execute_command),
        **{name: EnqueueMethod(partial(_call, name)) for name in _METHODS},
    )
    # On a real pipeline these only queue a command.
    queueing = dict.fromkeys((*_METHODS, "execute_command"), call_registry.ITSELF)
    call_registry.declare(patches, pipeline, queueing)
    from_url = BuilderMethod(lambda kind, /, *_, **__: Unbuilt(kind))
    call_registry.declare_function(patches, client.from_url.__func__, from_url)


def _filtering(original: Function) -> Function:
    """Nearly every command publishes nothing, and pays for one lookup."""
    publishing = observed(original, _execute_command)

    def execute(client: object, /, *command: Any, **options: Any) -> Any:
        chosen = publishing if _route_of(command) else original
        return chosen(client, *command, **options)

    async def execute_async(client: object, /, *command: Any, **options: Any) -> Any:
        chosen = publishing if _route_of(command) else original
        return await chosen(client, *command, **options)

    return execute_async if inspect.iscoroutinefunction(original) else execute


class _LibrarysOwn(str):
    """The name of a command that a library put on a pipeline, which anyone may then execute."""

    __slots__ = ()


def _queueing(original: Function) -> Function:
    def queue(pipeline: object, /, *command: Any, **options: Any) -> Any:
        route = _route_of(command)
        if route and type(command[0]) is str and not is_applications(route):
            command = (_LibrarysOwn(command[0]), *command[1:])
        return original(pipeline, *command, **options)

    return queue


def _route_of(command: Sequence[Any]) -> Route | None:
    return _COMMANDS.get(command[0]) if len(command) > 1 else None


def _command(command: Sequence[Any]) -> Publication | None:
    route = None if command and type(command[0]) is _LibrarysOwn else _route_of(command)
    return route and message(route, *command[1:])


def _execute_command(client: object, /, *command: Any, **_: Any) -> Publication | None:
    return _command(command)


def _execute(pipeline: Any, /, *_: Any, **__: Any) -> Publication | None:
    return together([sent for command in _queued(pipeline) if (sent := _command(command))])


def _queued(pipeline: Any) -> Iterable[Sequence[Any]]:
    state = vars(pipeline)
    if strategy := state.get("_execution_strategy"):
        stack = strategy._command_queue
    else:
        stack = state.get("command_stack") or state.get("_command_stack") or ()
    return (each[0] if type(each) is tuple else each.args for each in stack)


def _call(method: str, client: object, /, *args: Any, **kwargs: Any) -> Publication:
    keywords = ("name", "channel", "shard_channel", "message", "fields")
    return message(_METHODS[method], *args, *(kwargs[key] for key in keywords if key in kwargs))


def _call_on_a_mock(method: str, path: str, /, *args: Any, **kwargs: Any) -> Publication | None:
    # Many things have a `publish`. A pipeline's command is not sent yet.
    owner = path.lower().rpartition(".")[0]
    if "pipe" in owner or (method == "publish" and ("redis" not in owner or len(args) == 1)):
        return None
    return _call(method, None, *args, **kwargs)


class _MockedPipeline:
    """What a mocked client's `pipeline` gives."""

    def __init__(self) -> None:
        self._queued: list[Publication] = []

    @staticmethod
    def add(method: str, pipeline: _MockedPipeline, /, *args: Any, **kwargs: Any) -> object:
        pipeline._queued.append(_call(method, None, *args, **kwargs))
        return pipeline

    def execute(self, *_: Any, **__: Any) -> Publication | None:
        queued, self._queued = self._queued, []
        return together(queued)


_PIPELINE = BuilderMethod(lambda *_, **__: _MockedPipeline())
_CLIENT = (
    r"(redis\.(\w+\.)*((Strict)?Redis(Cluster)?(\.from_url)?|from_url)"
    r"|django_redis\.get_redis_connection)\(\)"
)
LIBRARY = QueueLibrary(
    MESSAGES.library,
    probes={
        **{name: partial(attach, name) for name in ("redis.client", "redis.asyncio.client")},
        **{
            name: partial(attach_to_cluster, name)
            for name in ("redis.cluster", "redis.asyncio.cluster")
        },
        "redis": attach_to_package,
        "django_redis": attach_to_django_redis,
    },
    source=InSource(
        "redis",
        enqueues=[rf"{_CLIENT}\.(s?publish|xadd|[lr]pushx?)"],
        packages="redis|django_redis",
        looks_like=r"redis\w*(\(\))?\.(s?publish|xadd|[lr]push)$",
    ),
    only_messages=True,
)
