"""Chooses the edit for a path of calls that ends in an enqueue, or says why none is safe."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from racekit.guard.sources import edits
from racekit.guard.sources.edits import Edit, Layer
from racekit.guard.sources.sites import CallSite, callee_name, opens_a_transaction, root, spans

_ENDS_ITS_USE = ("join", "wait", "close", "flush", "shutdown", "stop", "execute")
_STARTS_A_TASK = ("create_task", "ensure_future")
_LEAVES_THE_BACKGROUND = (
    "It then runs at the commit. If it is slow, keep add_task, and commit before the endpoint "
    "returns."
)
_COMMIT_FIRST = "Commit the writes first, and make the call after the transaction has ended"


@dataclass(frozen=True)
class Step:
    """One call on the way from the transaction to the enqueue."""

    site: CallSite
    commit_line: int | None = None
    """Where this call's function commits, or holds the block that does."""

    @property
    def ends_in_a_rollback(self) -> bool:
        commits_itself = spans([self.site.statement], self.commit_line)
        return self.site.precedes_a_raise and not commits_itself


@dataclass(frozen=True)
class Fit:
    edit: Edit | None
    words: str = ""
    """Why the edit is not the obvious one. With no edit: why not, and what to do."""
    deferred: bool = True
    """False if the call is only moved, so that it needs no commit callback."""


@dataclass(frozen=True)
class Fitter:
    layer: Layer
    callers_of: Callable[[CallSite], Iterable[CallSite]]
    """Every call in the project of the function that holds a site."""
    where: Callable[[CallSite, ast.AST], str]
    """Names a node's line for the user."""
    takes_an_id: bool = False
    """The queue lets the caller choose the job's id, as Celery does."""

    def fit(self, path: Sequence[Step]) -> Fit:
        """`path` starts at the enqueue, and leads out as far as the transaction's owner."""
        if hook := self._mended_hook(path):
            return Fit(hook)
        if telling := next((step.site for step in path if step.ends_in_a_rollback), None):
            return Fit(
                None,
                f"A raise follows the call at {self.where(telling, telling.call)}, so a job that "
                "waited for the commit would never go out. If it must go out on a rollback, give "
                'it all it needs as arguments, and wrap it in `with racekit.allow("reason"):`.',
            )
        moved = self._moved(path)
        if moved and not self.layer.django:
            return moved
        at_site = self._deferred(path)
        if at_site.edit:
            return at_site
        for depth in range(1, len(path)):
            if not self._can_lift(path, depth):
                break
            if edit := self._deferred(path[depth:], lifted=True).edit:
                helper = getattr(path[0].site.function, "name", "the helper")
                return Fit(edit, f"The change is in the caller, so {helper} stays as it is.")
        return moved or at_site

    def _mended_hook(self, path: Sequence[Step]) -> Edit | None:
        site = path[0].site
        if isinstance(site.parent, ast.Call) and callee_name(site.parent) == "on_commit":
            return edits.mend_hook(CallSite(site.source, site.parent), self.layer, called=site)
        hooks = (step.site for step in path if callee_name(step.site.call) == "on_commit")
        hook = next(hooks, None)
        return edits.mend_hook(hook, self.layer) if hook else None

    def _moved(self, path: Sequence[Step]) -> Fit | None:
        owner = path[-1]
        if owner.commit_line is None or self._closing(owner):
            return None
        if not all(self._can_lift(path, depth) for depth in range(1, len(path))):
            return None
        edit = edits.commit_then_send(owner.site, owner.commit_line, self.layer)
        words = "Commit, then send: the call now stands after the transaction, and outside it."
        return Fit(edit, words, deferred=False) if edit else None

    def _can_lift(self, path: Sequence[Step], depth: int) -> bool:
        """Whether the call at `depth` can be put off in place of the one that it leads to."""
        inner, outer = path[depth - 1].site, path[depth].site
        is_direct = callee_name(outer.call) == getattr(inner.function, "name", None)
        if not (is_direct and inner.is_all_its_function_does):
            return False
        if not edits.reads_attributes([inner.function], inner):
            return True
        # The helper would read them later, so they must be the same and still readable then.
        given = [outer.call.func, *outer.call.args, *(each.value for each in outer.call.keywords)]
        return not self.layer.expires and not any(
            outer.changes_later(name, ast.Attribute) or outer.later_calls(name, ["delete"])
            for name in map(root, given)
        )

    def _deferred(self, path: Sequence[Step], *, lifted: bool = False) -> Fit:
        site = path[0].site
        if site.awaited and self.layer.django:
            return Fit(None, f"on_commit cannot await the call. {_COMMIT_FIRST}.")
        if callee_name(site.call) in _STARTS_A_TASK:
            return Fit(None, f"A commit callback would wait for the task. {_COMMIT_FIRST}.")
        if closing := self._closing(path[0]):
            return Fit(
                None,
                f"What the call is made on is closed or waited for at {self.where(site, closing)}, "
                f"before a commit callback would run. {_COMMIT_FIRST}, together with that line.",
            )
        handlers = [(s.site, each) for s in path for each in s.site.handlers(s.commit_line)]
        if handlers:
            holder, handling = handlers[0]
            only_here = len(handlers) == 1 and holder is site
            if only_here and (edit := edits.defer_with_handler(site, handling, self.layer)):
                return self._unless_shared(
                    site, Fit(edit, "The handler goes with the call, so it still sees its errors.")
                )
            return Fit(
                None,
                f"The handler at {self.where(holder, handling)} catches this call's errors, and "
                f"would miss them in a commit callback. {_COMMIT_FIRST}, with its handler. If a "
                "failed enqueue must change what is written, keep the job in a table that commits "
                "with the write.",
            )
        if user := self._user_of_result(path):
            can_choose = self.takes_an_id and not lifted and user is site
            if can_choose and (edit := edits.defer_with_chosen_id(site, self.layer)):
                words = (
                    "The code needs the job's id, so this chooses it in advance. A test that "
                    "mocks the call must mock apply_async."
                )
                return self._unless_shared(site, Fit(edit, words))
            use = "returned" if user.returns_result else "used"
            return Fit(
                None,
                f"The call's result is {use} at {self.where(user, user.call)}, and a deferred call "
                f"has none. {_COMMIT_FIRST}. If only the job's id is needed, choose the id "
                "beforehand and pass it to the deferred call.",
            )
        words = _LEAVES_THE_BACKGROUND if callee_name(site.call) == "add_task" else ""
        return self._unless_shared(site, Fit(edits.defer(site, self.layer), words))

    def _user_of_result(self, path: Sequence[Step]) -> CallSite | None:
        for step in path:
            if not step.site.returns_result:
                return None if step.site.discards_result else step.site
        return path[-1].site

    def _unless_shared(self, site: CallSite, fit: Fit) -> Fit:
        """An edit inside a helper also changes what its other callers get."""
        commit_is_here = any(opens_a_transaction(node) for node in site.around)
        for caller in self.callers_of(site):
            if site.returns_result and not caller.discards_result:
                need = "uses its result"
            elif commit_is_here:
                continue
            elif caller.precedes_a_raise or caller.is_allowed:
                need = "needs the job even on a rollback"
            elif not site.handlers() and _catches_in_transaction(caller):
                need = "catches its errors"
            else:
                continue
            helper = getattr(site.function, "name", "The helper")
            return Fit(
                None,
                f"{helper} is shared, and its caller at {self.where(caller, caller.call)} {need}. "
                f"Split the enqueue from the rest of {helper}, and defer it only in the callers "
                "that hold a transaction.",
            )
        return fit

    def _closing(self, step: Step) -> ast.AST | None:
        """What ends the life of the thread, pool or client that takes the call."""
        site, callee = step.site, step.site.call.func
        if not isinstance(callee, ast.Attribute):
            return None
        for node in site.around:
            if isinstance(node, ast.With | ast.AsyncWith) and not spans([node], step.commit_line):
                targets = (item.optional_vars for item in node.items if item.optional_vars)
                if root(callee) in map(root, targets):
                    return node
        return next(iter(site.later_calls(ast.unparse(callee.value), _ENDS_ITS_USE)), None)


def _catches_in_transaction(caller: CallSite) -> bool:
    """A handler around the caller's own block still sees what the commit raises."""
    blocks = [n for n in caller.around if isinstance(n, ast.stmt) and opens_a_transaction(n)]
    return bool(caller.handlers(blocks[-1].lineno if blocks else None))
