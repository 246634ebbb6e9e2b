"""The calls that each library's probe has declared, and what they would do if they were made.

A mock hides the real call, and a commit callback has not made it yet. Both are looked up here,
where it is also remembered what each mock or stand-in function replaced.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from racekit.probes.enqueues.messages import is_installed
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication

Describe = Callable[..., Publication | None]

# Kept on the mock, since hashing a MagicMock adds to its record of calls.
_ORIGINAL = "_racekit_original"
_functions: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


@dataclass(frozen=True)
class EnqueueMethod:
    """A call that publishes. `describe` takes its arguments."""

    describe: Describe
    deferred: Callable[..., bool] | None = None
    """Given the same arguments: whether the library would wait for the commit."""

    def bind(self, *args: Any, **kwargs: Any) -> EnqueueMethod:
        deferred = self.deferred and partial(self.deferred, *args, **kwargs)
        return EnqueueMethod(partial(self.describe, *args, **kwargs), deferred)


@dataclass(frozen=True)
class BuilderMethod:
    """A call that only returns something to enqueue with, such as a signature or a queue."""

    build: Callable[..., object]

    def bind(self, *args: Any, **kwargs: Any) -> BuilderMethod:
        return BuilderMethod(partial(self.build, *args, **kwargs))


class Unbuilt:
    """Stands for an instance whose constructor was mocked."""

    def __init__(self, kind: type, **attributes: object) -> None:
        vars(self).update(attributes, kind=kind)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kind, name)


KnownCall = EnqueueMethod | BuilderMethod

ITSELF = BuilderMethod(lambda receiver, /, *_, **__: receiver)


def builds(kind: type) -> BuilderMethod:
    """A call that returns an instance of this class, whatever its arguments."""
    return BuilderMethod(lambda *_, **__: Unbuilt(kind))


methods: dict[type, dict[str, KnownCall]] = {}
recognisers: list[Callable[[Any], KnownCall | None]] = []
"""For callables that are not methods."""
class_watchers: list[Callable[[type], None]] = []
"""Told of each class whose methods are declared."""
_telltales: dict[str, list[KnownCall]] = {}
_proxies: dict[type, Callable[[Any], object]] = {}
# Kept on the client itself, since two clients may be equal.
_HOLDS = "_racekit_holds"


def declare(patches: Patches, owner: type, by_name: Mapping[str, KnownCall]) -> None:
    """The calls take the instance first, and hold for subclasses."""
    if owner not in methods:
        methods[owner] = {}
        patches.on_undo(partial(methods.__delitem__, owner))
        for watcher in class_watchers:
            watcher(owner)
    methods[owner].update(by_name)


def recognise(patches: Patches, recogniser: Callable[[Any], KnownCall | None]) -> None:
    recognisers.append(recogniser)
    patches.on_undo(partial(recognisers.remove, recogniser))


def declare_function(patches: Patches, function: object, known: KnownCall) -> None:
    recognise(patches, lambda candidate: known if candidate is function else None)


def declare_class(patches: Patches, base: type, build: Callable[..., object]) -> None:
    """`build` takes the class that was called, then the constructor's arguments."""
    recognise(patches, lambda c: BuilderMethod(partial(build, c)) if _extends(c, base) else None)


def declare_client(patches: Patches, kind: type, /, **by_name: KnownCall) -> None:
    """Declare these methods, and that a mock of the class gives a client, also in `with`."""
    declare(patches, kind, {"__enter__": ITSELF, "__aenter__": ITSELF, **by_name})
    declare_class(patches, kind, lambda called, /, *_, **__: Unbuilt(called))


def declare_telltale(patches: Patches, name: str, tell: Describe | BuilderMethod) -> None:
    """For a method that gives its library away, even on a mock that stands for nothing known.

    `tell` takes the mock's path, like `get_client().publish`, and then the call's arguments. It
    returns a publication, or what the call builds, or None if the call is not its library's.
    """
    known = tell if isinstance(tell, BuilderMethod) else EnqueueMethod(tell)
    _telltales.setdefault(name, []).append(known)
    patches.on_undo(partial(_telltales[name].remove, known))


def declare_proxy(patches: Patches, proxy: type, target_of: Callable[[Any], object]) -> None:
    _proxies[proxy] = target_of
    patches.on_undo(partial(_proxies.__delitem__, proxy))


def declare_deferring(client: object, holds: Callable[[str], bool]) -> None:
    """`holds` takes a job's name, and says whether an enqueue of it would wait for a commit."""
    setattr(client, _HOLDS, holds)


def would_hold(publication: Publication) -> bool:
    """Whether a deferring client, which a mock now hides, would have kept this back."""
    if publication.parts:
        return all(map(would_hold, publication.parts))
    holds = getattr(unproxied(publication.client), "__dict__", {}).get(_HOLDS)
    return bool(holds and holds(publication.job))


def is_class(value: object) -> bool:
    # isinstance() asks for __class__, which evaluates lazy objects and which mocks fake.
    return issubclass(type(value), type)


def kind_of(value: Any) -> type:
    value = unproxied(value)
    kind: type = value.kind if type(value) is Unbuilt else value if is_class(value) else type(value)
    return kind


def is_declared(value: object) -> bool:
    return any(base in methods for base in kind_of(value).__mro__)


def method(owner: object, name: str) -> KnownCall | None:
    """The declared method of this name. It is bound, unless `owner` is a class."""
    for base in kind_of(owner).__mro__:
        if found := methods.get(base, {}).get(name):
            return found if is_class(owner) else found.bind(unproxied(owner))
    return None


def attribute(owner: Any, name: str) -> object:
    """The attribute as a known call, a value or None. No property of the application is run."""
    if found := method(owner, name):
        return found
    owner = unproxied(owner)
    if issubclass(type(owner), ModuleType):
        return getattr(owner, name, None)
    if name == "pk" and (options := inspect.getattr_static(type(owner), "_meta", None)):
        # Django's own property, which only names another attribute.
        name = getattr(getattr(options, "pk", None), "attname", name)
    value = inspect.getattr_static(owner.kind if type(owner) is Unbuilt else owner, name, None)
    if type(value) is staticmethod:
        return value.__func__
    if type(value) is classmethod:
        return MethodType(value.__func__, kind_of(owner))
    if type(value) is FunctionType and not is_class(owner):
        return value if name in getattr(owner, "__dict__", ()) else MethodType(value, owner)
    return None if hasattr(type(value), "__set__") else value


def known_call(value: Any) -> KnownCall | None:
    if type(value) in (EnqueueMethod, BuilderMethod):
        return value  # type: ignore[no-any-return]
    value = unproxied(value)
    for recogniser in recognisers:
        if found := recogniser(value):
            return found
    if type(value) is MethodType:
        if found := method(value.__self__, getattr(value, "__name__", "")):
            return found
        found = known_call(value.__func__)
        return found and found.bind(value.__self__)
    if type(value) is partial:
        found = known_call(value.func)
        return found and found.bind(*value.args, **value.keywords)
    if type(value) is FunctionType:
        wrapped = vars(value).get("__wrapped__")
        return known_call(wrapped) if type(wrapped) is FunctionType else None
    return None if is_class(value) else method(value, "__call__")


def call_behind(value: Any) -> KnownCall | None:
    """What a call of this would do in production, also if it is a mock."""
    if (original := reveal(value)) is not None:
        return known_call(original)
    state = vars(mock) if (mock := mock_in(value)) is not None else {}
    name = state.get("_mock_new_name") or state.get("_mock_name")
    if not (tells := _telltales.get(name or "")) or _stands_for_own_class(mock):
        return None
    bound = [each.bind(mock._extract_mock_name()) for each in tells]
    if isinstance(bound[0], BuilderMethod):
        return bound[0]

    def tell(*args: Any, **kwargs: Any) -> Publication | None:
        for each in bound:
            # Other arguments than the library takes mean that it is another library.
            with suppress(TypeError, LookupError):
                if isinstance(each, EnqueueMethod) and (told := each.describe(*args, **kwargs)):
                    return told
        return None

    return EnqueueMethod(tell)


def _stands_for_own_class(mock: Any) -> bool:
    """A method of the project's own may wait for the commit, whatever it is called."""
    while mock is not None:
        state = vars(mock)
        original = state.get(_ORIGINAL)
        if (original := state.get("_spec_class") if original is None else original) is not None:
            if type(original) in (FunctionType, MethodType, ModuleType):
                return False
            module = sys.modules.get(kind_of(original).__module__)
            file = getattr(module, "__file__", None)
            return file is not None and not is_installed(file)
        parent = state.get("_mock_new_parent")
        mock = state.get("_mock_parent") if parent is None else parent
    return False


def unproxied(value: Any) -> Any:
    """What a library's proxy stands for, or the proxy itself if that cannot be had yet."""
    while target_of := _proxies.get(type(value)):
        try:
            value = target_of(value)
        except Exception:
            break
    return value


def _extends(value: Any, base: type) -> bool:
    return is_class(value) and base in value.__mro__


def mock_in(value: Any) -> Any:
    """The mock itself, or the one behind an autospecced function, or None."""
    if type(value) is FunctionType:
        value = vars(value).get("mock")
    is_mock = any(base.__name__ == "NonCallableMock" for base in type(value).__mro__)
    return value if is_mock else None


def remember(replacement: Any, original: object) -> None:
    if type(replacement) is FunctionType and mock_in(replacement) is None:
        _functions[replacement] = original
    else:
        mock = mock_in(replacement)
        vars(replacement if mock is None else mock)[_ORIGINAL] = original


def reveal(value: Any) -> Any:
    """What production has in this place: None for a mock that stands for nothing known."""
    mock = mock_in(value)
    if mock is None:
        if type(value) is FunctionType:
            return _functions.get(value, value)
        return vars(value)[_ORIGINAL] if type(value) is Forwarder else value
    state = vars(mock)
    if _ORIGINAL in state:
        return state[_ORIGINAL]
    parent = state.get("_mock_new_parent")
    if parent is None:
        parent = state.get("_mock_parent")
    name = state.get("_mock_new_name") or state.get("_mock_name")
    if parent is not None and name and name != "()" and (owner := reveal(parent)) is not None:
        found = attribute(owner, name)
        return None if mock_in(found) is mock else reveal(found)
    spec = state.get("_spec_class")
    return Unbuilt(spec) if spec and is_declared(spec) else None


def name_and_body(job: Any) -> tuple[str, Any]:
    """For a job that is a function or an import path: the path, and the function if loaded."""
    job = reveal(job) or "a mocked function"
    if isinstance(job, str):
        # Importing it is the worker's business.
        module, _, name = job.rpartition(".")
        return job, getattr(sys.modules.get(module), "__dict__", {}).get(name)
    named = job if hasattr(job, "__qualname__") else type(job)
    return f"{named.__module__}.{named.__qualname__}", job


class Forwarder:
    """Takes the calls of a callable object, and leaves its attributes to it."""

    def __init__(self, target: object, call: Any) -> None:
        vars(self).update(_racekit_target=target, _racekit_call=call)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._racekit_call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_racekit_target"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._racekit_target, name, value)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._racekit_target == other)

    def __hash__(self) -> int:
        return hash(self._racekit_target)
