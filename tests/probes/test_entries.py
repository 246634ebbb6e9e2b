"""The probes at tasks and requests, which the application must not notice."""

import asyncio
import contextvars
import gc
import sqlite3
import weakref
from contextlib import closing

import flask
import pytest
from werkzeug.middleware.proxy_fix import ProxyFix

from racekit.probes import context, registry, units
from racekit.probes.bound_methods import rebind_early_methods


def python_task(loop, coro, **options):
    return asyncio.tasks._PyTask(coro, loop=loop, **options)


FACTORIES = [None, python_task, *filter(None, [getattr(asyncio, "eager_task_factory", None)])]


class Value:
    pass


@pytest.fixture(params=FACTORIES)
def run(request):
    def run(main, **options):
        probes = registry.probing(registry.DATABASES + registry.THREAD_HOPS)
        with probes, asyncio.Runner(**options) as runner:
            runner.get_loop().set_task_factory(request.param)
            return runner.run(main())

    gc.disable()
    yield run
    gc.enable()


def test_a_parent_keeps_only_what_its_children_left_open(run):
    async def write(db, commit):
        db.execute("INSERT INTO orders VALUES (1)")
        if commit:
            db.commit()

    async def main():
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute("CREATE TABLE orders (id int)")
            async with asyncio.TaskGroup() as group:
                children = [weakref.ref(group.create_task(write(db, True))) for _ in range(50)]
            await asyncio.sleep(0)
            gc.collect()
            assert not any(child() for child in children)
            assert not context.open_transactions()
            await asyncio.create_task(write(db, False))
            assert len(context.open_transactions()) == 1

    run(main)


def test_a_failed_task_is_freed_at_once(run):
    async def fail():
        raise ValueError

    async def main():
        # Python 3.12's own `asyncio.create_task` forms a cycle with an eager task that fails.
        task = asyncio.get_running_loop().create_task(fail())
        await asyncio.sleep(0)
        assert type(task.exception()) is ValueError
        gone = weakref.ref(task)
        del task
        await asyncio.sleep(0)
        return gone()

    assert run(main) is None


def test_a_child_with_its_own_context_holds_nothing_of_its_parents(run):
    variable = contextvars.ContextVar("variable")

    async def main():
        token = variable.set(Value())
        value = weakref.ref(variable.get())
        child = asyncio.create_task(asyncio.Event().wait(), context=contextvars.Context())
        variable.reset(token)
        kept = value()
        child.cancel()
        return kept

    assert run(main) is None


def test_debug_mode_names_the_line_that_created_a_task():
    async def main():
        return repr(asyncio.get_running_loop().create_task(asyncio.Event().wait()))

    with registry.probing(registry.THREAD_HOPS):
        assert f"created at {__file__}" in asyncio.run(main(), debug=True)


def test_a_request_is_seen_below_middleware_that_was_added_before_the_probes():
    app = flask.Flask(__name__)
    app.add_url_rule("/", "kind", lambda: units.entered().kind)
    app.wsgi_app = ProxyFix(app.wsgi_app)
    with registry.probing(registry.REQUESTS):
        rebind_early_methods()
        assert app.test_client().get("/").text == "request"
