"""Chooses the edit for a route that ends in an enqueue, or says why none is safe."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from racekit.scan.fixing import edits
from racekit.scan.fixing.names import FUNCTIONS
from racekit.scan.fixing.results import Replacement
from racekit.scan.fixing.routes import Layer, Route, Routes, Step
from racekit.scan.fixing.sites import (
    CallSite,
    callee_name,
    opens_a_transaction,
    reads_attributes,
    root,
)
from racekit.scan.fixing.writer import Edit
from racekit.scan.reading.outline import STARTS_A_TASK
from racekit.scan.results import Rule

_HANDS_OVER = (
    *("to_thread", "run_in_executor", "run_in_threadpool", "add_task"),
    *("Thread", "Timer", "submit", "spawn", "spawn_n"),
)
_LEAVES_THE_BACKGROUND = (
    "It then runs at the commit. If it is slow, keep add_task, and commit before the endpoint "
    "returns."
)
_COMMIT_FIRST = "Commit the writes first, and make the call after the transaction has ended"
_NEWER_SYNTAX = (
    "The call's line is in a newer Python's syntax, so an edit might land in the wrong place. Run "
    "racekit on the project's own version of Python."
)


@dataclass(frozen=True)
class Fit:
    edit: Edit | None
    words: str = ""
    """Why the edit is not the obvious one. With no edit: why not, and what to do."""
    deferred: bool = True
    """False if the call is only moved, so that it needs no commit callback."""
    needs_review: bool = False
    """It does more than put the call off, so it is shown and never written."""

    @property
    def is_automatic(self) -> bool:
        return bool(self.edit) and not self.needs_review


class Fitter:
    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self._objections: dict[tuple[CallSite, Layer, bool], str] = {}

    def fit(self, route: Route) -> Fit:
        if not route.site.source.holds(route.site.call):
            return Fit(None, _NEWER_SYNTAX)
        if hook := self._mended_hook(route):
            return hook
        if telling := self._survivor_of_a_rollback(route):
            return telling
        moved = self._moved(route)
        if moved and not route.layer.django:
            return moved
        at_site = self._deferred(route)
        if at_site.is_automatic:
            return at_site
        for depth in range(1, len(route.steps)):
            if not self._can_lift(route, depth):
                break
            if (lifted := self._deferred(route.starting_at(depth))).is_automatic:
                helper = getattr(route.site.function, "name", "the helper")
                return Fit(lifted.edit, f"The change is in the caller, so {helper} stays as it is.")
        return at_site if at_site.edit else moved or at_site

    def replacement(self, edit: Edit, words: str) -> Replacement:
        file = self.routes.shown(edit.source.file)
        return Replacement(file, edit.line, edit.end_line, edit.text, [*edit.imports], words)

    def _where(self, site: CallSite, node: ast.AST | None = None) -> str:
        first = (getattr(node, "handlers", None) or [node or site.call])[0]
        return f"{self.routes.shown(site.source.file)}:{getattr(first, 'lineno', 1)}"

    def _mended_hook(self, route: Route) -> Fit | None:
        """None where the fault is not in a call of `on_commit`."""
        if route.rule is Rule.LOOP_VARIABLE:
            bound = (edits.bind_loop_variables(step.site) for step in route.steps)
            if edit := next(filter(None, bound), None):
                return Fit(edit, deferred=False)
            return Fit(
                None,
                "The callback's variables do not all have their values where it is made. Bind "
                "them where they do, with partial(function, value).",
            )
        for depth, step in enumerate(route.plain_steps):
            if hook := step.site.hook_given_its_result:
                if depth and not route.steps[depth - 1].site.gives_no_other_result:
                    break
                return self._hook_fit(route, hook, called=step.site)
        hooks = (step.site for step in route.steps if callee_name(step.site.call) == "on_commit")
        hook = next(hooks, None)
        if route.rule is Rule.WRONG_ALIAS:
            hook = next(filter(None, (step.site.hook_around for step in route.steps)), None)
        return self._hook_fit(route, hook) if hook else None

    def _hook_fit(self, route: Route, hook: CallSite, called: CallSite | None = None) -> Fit | None:
        if not route.layer.django:
            return None
        if not hook.source.holds(hook.call):
            return Fit(None, _NEWER_SYNTAX)
        if why := self._unnamed_alias(route.layer, hook):
            return Fit(None, why)
        others = {other.layer.waits_for for other in self.routes.through(route.site)}
        on_route = {step.site for step in route.steps}
        holds_its_own = any(map(opens_a_transaction, hook.around))
        shared = not (called or holds_its_own or set(self.routes.callers_of(hook)) <= on_route)
        edit = edits.mend_hook(hook, route.layer, called)
        if edit is None or shared or others - {route.layer.waits_for}:
            return Fit(
                None,
                f"The on_commit at {self._where(hook)} must wait for {route.layer.waits_for} on "
                "this path, and may have to wait for another elsewhere. Give it a function, and "
                "pass it each caller's alias as `using`.",
            )
        return Fit(edit)

    def _survivor_of_a_rollback(self, route: Route) -> Fit | None:
        # A receiver's job is about the row, and should go when the row does.
        wrote = False
        for step in route.plain_steps:
            # A `finally` further out is there for those writes, and the job only follows them.
            if step.ends_in_a_rollback and not (wrote and step.site.is_in_a_finally):
                break
            wrote = wrote or step.site.follows_a_save
        else:
            return None
        return Fit(
            None,
            f"A raise or a rollback goes with the call at {self._where(step.site)}, so a job that "
            "waited for the commit would never go out. If it must go out on a rollback, give "
            'it all it needs as arguments, and wrap it in `with racekit.allow("reason"):`.',
        )

    def _moved(self, route: Route) -> Fit | None:
        owner = route.steps[-1]
        site, line = owner.site, owner.commit_line
        if line is None or site.closed_at(line) or site.lazy_part:
            return None
        if not all(self._can_lift(route, depth) for depth in range(1, len(route.steps))):
            return None
        # Below one commit, the call may still be inside a caller's transaction.
        if any(o.allowed or o.steps[0].commit_line != line for o in self.routes.through(site)):
            return None
        edit = edits.commit_then_send(site, line, route.layer)
        words = "Commit, then send: the call now stands after the transaction, and outside it."
        needs_review = bool(site.handlers(line))
        return Fit(edit, words, deferred=False, needs_review=needs_review) if edit else None

    def _can_lift(self, route: Route, depth: int) -> bool:
        """Whether the call at `depth` can be put off in place of the one that it leads to."""
        step = route.steps[depth]
        inner, outer = route.steps[depth - 1].site, step.site
        is_direct = callee_name(outer.call) == getattr(inner.function, "name", None)
        if step.through or step.guessed or not (is_direct and inner.is_all_its_function_does):
            return False
        if not outer.source.holds(outer.call):
            return False
        if not reads_attributes([inner.function], inner):
            return True
        # The helper would read them later, so they must be the same and still readable then.
        given = [outer.call.func, *(value for _, value in outer.arguments)]
        return not route.layer.expires and not any(
            outer.changes_later(name, ast.Attribute) or outer.later_calls(name, ["delete"])
            for name in map(root, given)
        )

    def _deferred(self, route: Route) -> Fit:
        fit = self._deferred_on_one(route)
        if fit.edit is None:
            return fit
        key = route.site, route.layer, fit.needs_review
        if key not in self._objections:
            self._objections[key] = self._other_routes(route, fit) or self._other_callers(route)
        return Fit(None, why) if (why := self._objections[key]) else fit

    def _deferred_on_one(self, route: Route) -> Fit:
        site, layer = route.site, route.layer
        if why := self._cannot_wait(route):
            return Fit(None, why)
        if handlers := route.handlers:
            holder, handling = handlers[0]
            only_here = len(handlers) == 1 and holder is site
            if only_here and (edit := edits.defer_with_handler(site, handling, layer)):
                words = "The handler goes with the call, so it still sees its errors."
                return Fit(edit, words, needs_review=True)
            return Fit(
                None,
                f"The handler at {self._where(holder, handling)} catches this call's errors, and "
                f"would miss them in a commit callback. {_COMMIT_FIRST}, with its handler. If a "
                "failed enqueue must change what is written, keep the job in a table that commits "
                "with the write.",
            )
        if user := self._user_of_result(route):
            can_choose = route.takes_an_id and user is site
            if can_choose and (edit := edits.defer_with_chosen_id(site, layer)):
                words = (
                    "The code needs the job's id, so this chooses it in advance. A test that "
                    "mocks the call must mock apply_async."
                )
                return Fit(edit, words, needs_review=True)
            use = "returned" if user.returns_result else "used"
            return Fit(
                None,
                f"The call's result is {use} at {self._where(user)}, and a deferred call "
                f"has none. {_COMMIT_FIRST}. If only the job's id is needed, choose the id "
                "beforehand and pass it to the deferred call.",
            )
        changing = [
            name for caller in self.routes.callers_of(site) for name in caller.changes_of(site)
        ]
        edit = edits.defer(site, layer, changing)
        if callee_name(site.call) == "add_task":
            return Fit(edit, _LEAVES_THE_BACKGROUND, needs_review=True)
        return Fit(edit)

    def _cannot_wait(self, route: Route) -> str:
        """Why the call would not do the same in a commit callback."""
        site, layer = route.site, route.layer
        if site.awaited and layer.django and not site.made_async:
            return f"on_commit cannot await the call. {_COMMIT_FIRST}."
        if _blocks_a_coroutine(site) and layer.django:
            return f"Django refuses on_commit in a coroutine. {_COMMIT_FIRST}."
        if callee_name(site.call) in STARTS_A_TASK:
            return f"A commit callback would wait for the task. {_COMMIT_FIRST}."
        for step in route.steps[1:]:
            name = callee_name(step.site.call)
            in_a_task = {name, callee_name(step.site.parent)} & set(STARTS_A_TASK)
            if in_a_task or (step.through and name in _HANDS_OVER):
                return (
                    f"The call at {self._where(step.site)} hands the work to another thread or "
                    f"task, which does not hold the transaction. {_COMMIT_FIRST}."
                )
        if closing := site.closed_at(route.steps[0].commit_line):
            return (
                f"What the call needs is closed or waited for at {self._where(site, closing)}, "
                f"before a commit callback would run. {_COMMIT_FIRST}, together with that line."
            )
        if part := site.lazy_part:
            return (
                f"The call would read `{ast.unparse(part)}` only at the commit, when it may have "
                "changed. Build its value first, and pass that."
            )
        for step in route.steps:
            if block := step.site.setting_block(step.commit_line):
                return (
                    f"The job is sent under the block at {self._where(step.site, block)}, which "
                    "ends before the commit. Defer a function that enters the same block, and "
                    "makes the call in it."
                )
        return self._unnamed_alias(layer, site)

    def _unnamed_alias(self, layer: Layer, site: CallSite) -> str:
        if (alias := layer.computed_alias) is None or self.routes.can_name(alias, site):
            return ""
        return (
            f"The transaction is on {layer.waits_for}, which cannot be named at "
            f"{self._where(site)}. Pass the alias down, and give it to on_commit as `using`."
        )

    def _user_of_result(self, route: Route) -> CallSite | None:
        steps: list[Step] = list(route.plain_steps)
        for step in steps:
            if not step.site.returns_result:
                return None if step.site.discards_result else step.site
        return steps[-1].site

    def _other_routes(self, route: Route, fit: Fit) -> str:
        """One site gets one edit, so it must suit every transaction that reaches it."""
        for other in self.routes.through(route.site):
            start = self._where(other.steps[-1].site)
            if other.allowed:
                return (
                    f"The path from {start} is allowed to send this job early. Defer the call "
                    "only in the other callers."
                )
            if other.layer.waits_for != route.layer.waits_for:
                return (
                    f"This path's transaction is on {route.layer.waits_for}, and the one from "
                    f"{start} is on {other.layer.waits_for}. Defer the call in each caller, or "
                    "pass down which one to wait for."
                )
            theirs = self._survivor_of_a_rollback(other) or self._deferred_on_one(other)
            if theirs.edit is None or theirs.needs_review > fit.needs_review:
                return f"The path from {start} also reaches this call. {theirs.words}"
        return ""

    def _other_callers(self, route: Route) -> str:
        """An edit inside a helper also changes what its other callers get."""
        site = route.site
        commit_is_here = any(opens_a_transaction(node) for node in site.around)
        for caller in self.routes.callers_of(site):
            if site.returns_result and not caller.discards_result:
                need = "uses its result"
            elif commit_is_here:
                continue
            elif caller.precedes_a_rollback or caller.is_allowed:
                need = "needs the job even on a rollback"
            elif not site.handlers() and _catches_in_transaction(caller, route):
                need = "catches its errors"
            elif route.layer.django and _blocks_a_coroutine(caller):
                need = "is a coroutine, in which Django refuses on_commit"
            else:
                continue
            helper = site.function.name if isinstance(site.function, FUNCTIONS) else "The helper"
            return (
                f"{helper} is shared, and its caller at {self._where(caller)} {need}. Split the "
                f"enqueue from the rest of {helper}, and defer it only in the callers that hold "
                "a transaction."
            )
        return ""


def _blocks_a_coroutine(site: CallSite) -> bool:
    return isinstance(site.function, ast.AsyncFunctionDef) and not site.awaited


def _catches_in_transaction(caller: CallSite, route: Route) -> bool:
    """A handler around the caller's own block still sees what the commit raises."""
    blocks = [n for n in caller.around if isinstance(n, ast.stmt) and opens_a_transaction(n)]
    return bool(caller.handlers(blocks[-1].lineno if blocks else None, distant=route.is_job))
