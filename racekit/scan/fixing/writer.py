"""Writes code for one site, in names that mean the right thing there."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from racekit.scan.fixing.layout import Bracketed, Code, Item, Style, laid_out, shifted, split
from racekit.scan.fixing.names import Binding, names_in
from racekit.scan.fixing.routes import Layer
from racekit.scan.fixing.sites import CallSite
from racekit.scan.fixing.source import Source, Splice, last_line


@dataclass(frozen=True)
class Edit:
    """Changes to some lines of a file, and the imports that the file lacks for them."""

    source: Source
    line: int
    end_line: int
    splices: tuple[Splice, ...]
    imports: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The lines as they become."""
        start, end = self.source.line_end(self.line - 1), self.source.line_end(self.end_line)
        return self.source.between(start, end, self.splices).lstrip("\n")


def _is_constant(value: ast.expr) -> bool:
    return names_in(value) <= {"timedelta"}


class Writer:
    def __init__(self, site: CallSite, layer: Layer, changing: Sequence[str] = ()) -> None:
        """`changing` are the parameters whose values a caller changes after the call."""
        self.site, self.source, self._layer, self._changing = site, site.source, layer, changing
        self._imports: list[str] = []
        self._taken = names_in(site.function) | set(self.source.scope.bindings)
        self.style = Style(self.source.width, self._step())

    def _step(self) -> str:
        margins = [self.source.margin(n) for n in self.site.around if isinstance(n, ast.stmt)]
        margins = list(dict.fromkeys(margins))
        return margins[-2].removeprefix(margins[-1]) if margins[1:] else "    "

    @property
    def using(self) -> list[Item]:
        if computed := self._layer.computed_alias:
            return [Item(f"using={computed.code}")]
        alias = self._layer.alias
        return [] if alias in (None, "default") else [Item(f"using={self.source.quoted(alias)}")]

    def name(self, module: str, name: str = "", attribute: str = "") -> str:
        """How to spell an import here. The usual name may be taken, as `partial` often is."""
        dotted = ".".join(filter(None, (module, name, attribute)))
        if spelling := self._imported_already(dotted):
            return spelling
        statement = f"from {module} import {name}" if name else f"import {module}"
        spelling = name or module
        wanted = f"{module}.{name}".rstrip(".")
        while self._means_something_else(spelling, wanted):
            spelling = f"{module.rpartition('.')[2]}_{spelling}"
        if spelling != (name or module):
            statement += f" as {spelling}"
        if statement not in self._imports:
            self._imports.append(statement)
        return f"{spelling}.{attribute}".rstrip(".")

    def _imported_already(self, dotted: str) -> str:
        spellings = []
        for scope in self.site.scope.visible():
            for name, bindings in scope.bindings.items():
                imported = bindings[0].imported
                # `import django` does not load django.db.
                if not f"{dotted}.".startswith(f"{imported}.") or imported.count(".") < (
                    dotted.count(".") - 1
                ):
                    continue
                same = all(binding.imported == imported for binding in bindings)
                if same and self.site.scope.home_of(name) is scope and self._has_run(bindings):
                    spellings.append(name + dotted.removeprefix(imported))
        return min(spellings, key=len, default="")

    def _has_run(self, imports: Sequence[Binding]) -> bool:
        """An import under `if TYPE_CHECKING:`, or in another branch, may not have."""
        above = set(self.source.ancestors(self.site.call))
        return any(
            not above.isdisjoint(self.source.following(binding.node))
            for binding in imports
            if isinstance(binding.node, ast.stmt)
        )

    def _means_something_else(self, name: str, wanted: str) -> bool:
        home = self.site.scope.home_of(name)
        if home is None:
            # It may come from a star import.
            return name in self.source.names and "*" in self.source.scope.bindings
        return home is not self.source.scope or any(
            binding.imported != wanted for binding in home.bindings[name]
        )

    def fresh(self, stem: str) -> str:
        call, invented = self.site.call, self.source.invented
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        free = (name for name in names if name not in self._taken)
        name = next(n for n in free if invented.setdefault((self.site.function, n), call) is call)
        self._taken.add(name)
        return name

    def call(self) -> Bracketed:
        """The site's call, with copies of the arguments that change later."""
        source = self.source
        copies = [
            Splice(source.start(value), source.end(value), self._copied(value))
            for _, value in self.site.arguments
            if self.site.is_changed_later(value, self._changing)
        ]
        parts = split(source.text(self.site.call, copies))
        assert parts
        return parts

    def _copied(self, value: ast.expr) -> str:
        """An enqueue serialises at once, so a list that changes afterwards needs a copy."""
        written = self.source.between(self.source.start(value), self.source.end(value))
        return f"{self.name('copy', 'deepcopy')}({written})"

    def hoisted(self) -> tuple[dict[str, str], list[Splice]] | None:
        """Variables for the arguments' present values, and what puts them in the call."""
        source, callee = self.source, self.site.call.func
        computed = any(isinstance(node, ast.Call) for node in ast.walk(callee))
        if computed and names_in(callee) & set(self.site.scope.bindings):
            return None
        if source.may_hide(r"\w", self.site.call):
            return None
        values, splices = {}, []
        for keyword, value in self.site.arguments:
            changes = self.site.is_changed_later(value, self._changing)
            if (isinstance(value, ast.Name) or _is_constant(value)) and not changes:
                continue
            text = source.text(value)
            is_path = re.fullmatch(r"\w+(\.\w+)+", text)
            name = self.fresh(text.replace(".", "_") if is_path else keyword or "argument")
            if changes:
                text = shifted(self._copied(value), remove=source.margin(value))
            elif isinstance(value, ast.NamedExpr) or (
                "\n" in text and not isinstance(value, ast.Dict | ast.List)
            ):
                text = f"({text})"
            values[name] = text
            splices.append(Splice(source.start(value), source.end(value), name))
        return values, splices

    def bound(self, call: Bracketed) -> Code:
        if not (call.items or call.below):
            return call.head
        partial = self.name("functools", "partial")
        return replace(call, head=partial, items=[Item(call.head), *call.items])

    def deferred(self, call: Bracketed) -> Code:
        if self._layer.django:
            hook = self.name("django.db", "transaction", "on_commit")
            if self.site.made_async and (wrapper := split(call.head)):
                # It runs on the thread that holds the transaction.
                hook = f"{wrapper.head}({hook})"
                call = replace(call, head=str(wrapper.items[0].code))
            return Bracketed(hook, [Item(self.bound(call)), *self.using])
        # after_commit has a `using` of its own.
        if any(re.match(r"using\s*=|\*\*", str(item.code)) for item in call.items):
            call = Bracketed("", [Item(self.bound(call))])
        else:
            call = replace(call, items=[Item(call.head), *call.items])
        if self.site.awaited:
            return replace(call, head=self.name("racekit", attribute="aafter_commit"))
        return replace(call, head=self.name("racekit", attribute="after_commit"))

    def statement(self, code: Code, margin: str, start: str = "") -> str:
        return margin + start + laid_out(code, self.style, margin, margin + start)

    def replace(self, node: ast.expr, code: Code) -> Edit:
        source = self.source
        start, end = source.start(node), source.end(node)
        before = source.between(source.offset(node.lineno), start)
        after = source.between(end, source.line_end(last_line(node)))
        text = laid_out(code, self.style, source.margin(node), before, after)
        return self.edit(node.lineno, last_line(node), Splice(start, end, text))

    def replace_statement(self, statement: ast.stmt, lines: Sequence[str]) -> Edit | None:
        source = self.source
        if not source.has_own_lines(statement):
            return None
        splice = Splice(source.start(statement), source.end(statement), "\n".join(lines).lstrip())
        return self.edit(statement.lineno, last_line(statement), splice)

    def edit(self, line: int, end_line: int, *splices: Splice) -> Edit:
        return Edit(self.source, line, end_line, splices, tuple(self._imports))
