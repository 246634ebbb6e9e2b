"""Methods that were bound before the probes attached, as by `send = app.send_task`.

A call through one goes past its probe, so its job or its request would not be seen.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from racekit.probes.enqueues.wrapping import enqueue_wrappers
from racekit.probes.patches import rebindable


def rebind_early_methods() -> list[str]:
    """Returns a problem, in words, for each enqueue method that is stored out of reach."""
    if not _rebind():
        return []
    gc.collect()
    enqueues = {
        method.__qualname__
        for method in _bound_too_early()
        if any(wrapper in enqueue_wrappers for wrapper in _wrappers(method))
    }
    return [
        f"{name} was stored before racekit could watch it, so a job could go unseen. "
        "Look the method up at each call, or run pytest with --racekit"
        for name in sorted(enqueues)
    ]


def _rebind() -> bool:
    if not (early := _bound_too_early()):
        return False
    probed = {id(method): MethodType(_wrappers(method)[0], method.__self__) for method in early}
    for holder in gc.get_referrers(*early):
        _replace_in(holder, probed)
    return True


def _replace_in(holder: Any, probed: dict[int, MethodType]) -> None:
    if type(holder) is CellType:
        holder.cell_contents = probed[id(holder.cell_contents)]
    elif type(holder) is partial and id(holder.func) in probed:
        state = (probed[id(holder.func)], holder.args, holder.keywords, vars(holder))
        holder.__setstate__(state)  # type: ignore[attr-defined]
    elif namespace := _namespace_of(holder):
        # Lookups on a class are cached, and only setattr renews them.
        owner = _class_with(namespace)
        store = partial(type.__setattr__, owner) if owner else namespace.__setitem__
        for name, value in namespace.copy().items():
            if id(value) in probed:
                store(name, probed[id(value)])


def _namespace_of(holder: object) -> dict[Any, Any] | None:
    if type(holder) is dict:
        return holder
    try:
        namespace = object.__getattribute__(holder, "__dict__")
    except (AttributeError, TypeError):
        return None
    return namespace if type(namespace) is dict else None


def _class_with(namespace: dict[Any, Any]) -> type | None:
    holders = gc.get_referrers(namespace) if "__module__" in namespace else ()
    return next((holder for holder in holders if issubclass(type(holder), type)), None)


def _bound_too_early() -> list[MethodType]:
    return [one for one in gc.get_objects() if type(one) is MethodType and _wrappers(one)]


def _wrappers(method: MethodType) -> list[FunctionType]:
    """What the probes have put around its function since it was bound, outermost first."""
    if type(method.__func__) is not FunctionType:
        return []
    owner: Any = method.__self__
    for base in (owner if issubclass(type(owner), type) else type(owner)).__mro__:
        layers = list(_layers(vars(base).get(method.__name__)))
        if layers and vars(layers[-1]).get("__wrapped__") is method.__func__:
            return layers
    return []


def _layers(found: Any) -> Iterator[FunctionType]:
    layer = found.__func__ if type(found) is classmethod else found
    while type(layer) is FunctionType and (layer in rebindable or layer in enqueue_wrappers):
        yield layer
        layer = vars(layer).get("__wrapped__")
