"""Scans small projects, writes their fixes, and looks at the bytes."""

import subprocess
from textwrap import dedent, indent

import pytest

from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.scan.finding import scan
from racekit.scan.fixing import plan

SHOP = {
    "shop/__init__.py": "",
    "shop/tasks.py": "from celery import shared_task\n\n@shared_task\ndef ship(*a, **k): ...\n",
    "shop/models.py": "from django.db import models\n\nclass Order(models.Model): ...\n",
}
IMPORTS = """\
from django.db import transaction

from shop.models import Order
from shop.tasks import ship


"""
PARTIAL = "from functools import partial\n\n"
OPENING = "@transaction.atomic\ndef pay(pks):\n    order = Order.objects.create()\n"
PLAIN = f"{IMPORTS}{OPENING}    ship.delay(order.pk)\n"
DEFERRED = "transaction.on_commit(partial(ship.delay, order.pk))"
SESSION = """\
from sqlalchemy.orm import Session

from shop.models import Order
from shop.tasks import ship


def pay(session: Session):
    session.add(order := Order())
"""


class Shop:
    def __init__(self, root):
        self.root, self.file = root, root / "shop/views.py"
        for name, text in SHOP.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)

    def plan(self, code=None):
        if code is not None:
            self.file.write_bytes(code if isinstance(code, bytes) else code.encode())
        project = Project(self.root)
        found = scan(project, Settings())
        self.findings = found.findings
        return plan(project, found, found.findings)

    def fixed(self, code):
        """The file after a fix that ends every finding."""
        written = self.plan(code).write(self.root)
        assert written.fixed and not written.left, [left.reason for left in written.left]
        assert not self.plan().diff()
        assert not self.findings
        return self.file.read_bytes() if isinstance(code, bytes) else self.file.read_text()

    def refusal(self, code):
        written = self.plan(code).write(self.root)
        assert self.file.read_text() == code
        assert written.left
        return " ".join(left.reason for left in written.left)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "project")


def body(code):
    return indent(dedent(code).lstrip("\n"), "    ")


def view(code):
    return IMPORTS + OPENING + body(code)


EDITS = {
    "no arguments": ("ship.delay()  # now\n", "transaction.on_commit(ship.delay)  # now\n"),
    "two on a line": (
        "ship.delay('é'); ship.delay()\n",
        "transaction.on_commit(partial(ship.delay, 'é')); transaction.on_commit(ship.delay)\n",
    ),
    "comments and strings": (
        '''
        ship.delay(  # first
            order.pk,  # the key, (
            # above
            note="""a
          b""",
            lines=[
                1,
            ],
            # last
        )
        ''',
        '''
        transaction.on_commit(
            partial(
                ship.delay,
                # first
                order.pk,  # the key, (
                # above
                note="""a
          b""",
                lines=[
                    1,
                ],
                # last
            )
        )
        ''',
    ),
    "a long line": (
        "ship.apply_async(args=(order.pk,), countdown=600, queue='shipping')\n",
        """
        transaction.on_commit(
            partial(ship.apply_async, args=(order.pk,), countdown=600, queue='shipping')
        )
        """,
    ),
    "a list that changes": (
        "ship.delay({'pks': pks})\npks.clear()\n",
        "transaction.on_commit(partial(ship.delay, deepcopy({'pks': pks})))\npks.clear()\n",
    ),
    "a list made in each turn": (
        "for pk in pks:\n    one = []\n    one.append(pk)\n    ship.delay(one)\n",
        "for pk in pks:\n    one = []\n    one.append(pk)\n"
        "    transaction.on_commit(partial(ship.delay, one))\n",
    ),
    "a list that another function may fill": (
        "ids = []\nship.apply_async(kwargs=dict(i=ids))\nfill(ids)\n",
        "ids = []\ntransaction.on_commit(partial(ship.apply_async, kwargs=deepcopy(dict(i=ids))))\n"
        "fill(ids)\n",
    ),
    "in a case": (
        "match pks:\n    case []:\n        ship.delay(\n            1,\n        )\n",
        """
        match pks:
            case []:
                transaction.on_commit(
                    partial(
                        ship.delay,
                        1,
                    )
                )
        """,
    ),
    "a name that is taken": (
        "partial = 1\nship.delay(partial)\n",
        "partial = 1\ntransaction.on_commit(functools_partial(ship.delay, partial))\n",
    ),
    "called, not passed": ("transaction.on_commit(ship.delay(order.pk))\n", f"{DEFERRED}\n"),
    "a lambda in a loop": (
        "for pk in pks:\n    transaction.on_commit(lambda: ship.delay(pk))\n",
        "for pk in pks:\n    transaction.on_commit(lambda pk=pk: ship.delay(pk))\n",
    ),
    "a function in a loop": (
        "for pk in pks:\n    def go():\n        ship.delay(pk)\n    transaction.on_commit(go)\n",
        "for pk in pks:\n    def go(pk=pk):\n        ship.delay(pk)\n"
        "    transaction.on_commit(go)\n",
    ),
}


@pytest.mark.parametrize(("before", "after"), EDITS.values(), ids=EDITS)
def test_the_edit(shop, before, after):
    assert shop.fixed(view(before)).endswith(OPENING + body(after))


REFUSALS = {
    "a used result": ("print(ship.delay(order.pk).get())\n", "result is used"),
    "a stored id": ("job = ship.delay(order.pk)\norder.job = job.id\nprint(job.id)\n", "by hand"),
    "a handler": ("try:\n    ship.delay(1)\nexcept OSError:\n    order.delete()\n", "catches"),
    "a handler that logs": ("try:\n    ship.delay(1)\nexcept OSError:\n    print()\n", "by hand"),
    "finally": ("try:\n    order.save()\nfinally:\n    ship.delay(1)\n", "never go out"),
    "set_rollback": (
        "if pks:\n    transaction.set_rollback(True)\n    ship.delay(1)\n",
        "never go out",
    ),
    "a tenant": ("with schema_context('a'):\n    ship.delay(1)\n", "enters the same block"),
    "a producer": (
        "with pool.acquire() as p:\n    ship.apply_async(producer=p)\n",
        "closed or waited for",
    ),
    "a pipeline": (
        "ship.apply_async(pipeline=pks)\npks.execute()\n",
        "closed or waited for",
    ),
    "another thread": (
        "import threading\ndef go():\n    ship.delay(1)\nthreading.Thread(target=go).start()\n",
        "another thread",
    ),
    "a signature whose list changes": (
        "job = ship.s(pks)\njob.delay()\npks.clear()\n",
        "only at the",
    ),
    "a raise in each branch": (
        "ship.delay(1)\nif pks:\n    raise KeyError\nelse:\n    raise OSError\n",
        "never go out",
    ),
    "polling": ("ship.delay(1)\nwhile not done():\n    sleep(1)\n", "closed or waited for"),
    "a lazy group": (
        "from celery import group\nfor n in pks:\n    group(ship.s(n, m) for m in pks).delay()\n",
        "only at the commit",
    ),
    "a variable that is set later": (
        "for pk in pks:\n    transaction.on_commit(lambda: ship.delay(n))\n    n = pk\n",
        "do not all have their values",
    ),
}


@pytest.mark.parametrize(("code", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_what_would_change_behaviour_is_left_with_the_reason(shop, code, reason):
    assert reason in shop.refusal(view(code))


HELPER = "\n\ndef send(pks):\n    Order.objects.create()\n    ship.delay(pks)\n"


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("def fail():\n    send(1)\n    raise ValueError\n", "even on a rollback"),
        ("async def poke():\n    send(1)\n", "is a coroutine"),
        (
            "@transaction.atomic(using='b')\ndef b():\n"
            "    Order.objects.using('b').create()\n    send(1)\n",
            "is on the alias",
        ),
        (
            "@transaction.atomic\ndef b():\n    try:\n        between()\n    except OSError:\n"
            "        pass\ndef between():\n    send(1)\n",
            "catches this call's errors",
        ),
    ],
)
def test_a_shared_helper_is_changed_only_if_that_suits_every_caller(shop, other, reason):
    assert reason in shop.refusal(view("send(pks)\n") + HELPER + other)


def test_a_handler_for_the_callers_own_error_is_no_obstacle(shop):
    code = view("try:\n    send(pks)\nexcept OutOfStock:\n    order.delete()\n") + HELPER
    assert "on_commit(partial(ship.delay, pks))" in shop.fixed(code)


def test_a_coroutine_registers_its_callback_on_the_transactions_thread(shop):
    code = "from asgiref.sync import async_to_sync, sync_to_async\n"
    code += (
        view("async_to_sync(go)()\n") + "async def go():\n    await sync_to_async(ship.delay)(1)\n"
    )
    assert "await sync_to_async(transaction.on_commit)(partial(ship.delay, 1))" in shop.fixed(code)


def test_a_list_that_the_caller_goes_on_to_change_is_copied(shop):
    assert "deepcopy(pks)" in shop.fixed(view("send(pks)\npks.clear()\n") + HELPER)


def test_many_findings_at_one_site_get_one_edit(shop):
    code = view("send(pks)\n") + OPENING.replace("pay", "again") + "    send(1)\n" + HELPER
    assert shop.fixed(code).count("on_commit") == 1


def test_a_receiver_is_fixed_with_no_known_transaction(shop):
    code = IMPORTS + "from django.db.models.signals import post_save\n"
    code += "from django.dispatch import receiver\n@receiver(post_save, sender=Order)\n"
    code += "def saved(instance, **k):\n    ship.delay(instance.pk)\n"
    assert "on_commit(partial(ship.delay, instance.pk))" in shop.fixed(code)


def on_alias(alias, code):
    opening = f"def pay(db):\n    with transaction.atomic(using={alias}):\n"
    write = f"order = Order.objects.using({alias}).create()\n"
    return IMPORTS + opening + indent(write + code, " " * 8)


@pytest.mark.parametrize("alias", ["'other'", "db"])
def test_the_alias_is_kept(shop, alias):
    fixed = shop.fixed(on_alias(alias, "ship.delay(order.pk)\n"))
    assert f"partial(ship.delay, order.pk), using={alias})" in fixed


def test_a_wrong_alias_is_replaced(shop):
    fixed = shop.fixed(on_alias("'other'", "transaction.on_commit(ship.delay, robust=True)\n"))
    assert "on_commit(ship.delay, using='other', robust=True)" in fixed


@pytest.mark.parametrize("code", ["db = other()\nif db:\n    ship.delay(1)\n", "send(1)\n"])
def test_a_computed_alias_must_mean_the_same_at_the_site(shop, code):
    helper = "def send(db):\n    tidy()\n    ship.delay(db)\n"
    assert "cannot be named" in shop.refusal(on_alias("db", code) + helper)


def test_calls_move_below_a_commit_in_their_order_with_their_values(shop):
    code = "# Tell them.\nship.delay(order.id)\norder.id = 5\nship.delay(order.id, 2)\n"
    code += "session.commit()"
    assert shop.fixed(SESSION + body(code)) == SESSION + body(
        "order_id = order.id\norder.id = 5\norder_id_2 = order.id\nsession.commit()\n"
        "# Tell them.\nship.delay(order_id)\nship.delay(order_id_2, 2)"
    )


UNMOVABLE = SESSION + body("if order:\n    ship.delay(order.id)\nsession.commit()\n")


def test_racekit_never_becomes_a_dependency(shop):
    assert "enqueue there, after the commit" in shop.refusal(UNMOVABLE)


def test_a_project_that_imports_racekit_gets_after_commit_and_its_install(shop):
    (shop.root / "shop/logs.py").write_text("import racekit\n")
    fixed = shop.fixed(UNMOVABLE)
    assert "racekit.after_commit(ship.delay, order.id)" in fixed
    assert "import ship\n\nracekit.install()\n" in fixed


LOCAL = """\
def pay():
    from django.db.transaction import atomic
    from shop.models import Order
    from shop.tasks import ship
    with atomic():
        ship.delay(Order.objects.create().pk)
"""
BOTH = f"{PARTIAL}from django.db import transaction\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", f"{BOTH}\n\n"),
        ("#!/bin/python\n# coding: utf-8\n\n", f"#!/bin/python\n# coding: utf-8\n\n{BOTH}\n"),
        ('"""Views."""\n', f'"""Views."""\n\n{BOTH}'),
        ("from __future__ import annotations\n", f"from __future__ import annotations\n\n{BOTH}"),
        (
            "from functools import cache, wraps\nfrom django.db import models\n",
            "from functools import cache, partial, wraps\n"
            "from django.db import models, transaction\n",
        ),
        (
            "import os\nfrom typing import Any\n\nfrom django.conf import settings\n",
            "import os\nfrom functools import partial\nfrom typing import Any\n\n"
            "from django.conf import settings\nfrom django.db import transaction\n",
        ),
        ("import functools\nfrom django.db import transaction as t\n",) * 2,
        (
            "if False:\n    from functools import partial\n",
            f"{BOTH}\nif False:\n    from functools import partial\n",
        ),
    ],
)
def test_imports_go_beside_their_kind(shop, before, after):
    assert shop.fixed(before + LOCAL).partition("def pay")[0] == after


FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"# coding: latin-1\n{text}# é\n".encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: text.replace("@", "\f\n# \u2028\n@").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "newer syntax": lambda text: f"{text}\ntype Key[T] = list[T]\n".encode(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_other_byte_stays_and_the_diff_gives_the_same(shop, form):
    expected = form(PARTIAL + PLAIN.replace("ship.delay(order.pk)", DEFERRED))
    diff = shop.plan(form(PLAIN)).diff().encode("utf-8", "surrogateescape")
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff, cwd=shop.root, check=True)
    assert shop.file.read_bytes() == expected
    shop.file.chmod(0o751)
    assert shop.fixed(form(PLAIN)) == expected
    assert shop.file.stat().st_mode & 0o777 == 0o751


def test_a_result_that_only_an_f_string_reads_is_seen_in_newer_syntax_too(shop):
    code = view("job = ship.delay(1)\nprint(f'{job}')\n") + "type Key[T] = list[T]\n"
    assert "result is used" in shop.refusal(code)


def test_a_file_that_changed_since_the_scan_is_left(shop):
    planned = shop.plan(PLAIN)
    shop.file.write_text(PLAIN + "# mine\n")
    assert "has changed since" in planned.write(shop.root).left[0].reason
    assert shop.file.read_text() == PLAIN + "# mine\n"


def test_a_link_out_of_the_folder_is_not_followed(shop, tmp_path):
    shop.file.symlink_to(tmp_path / "elsewhere.py")
    assert "outside" in shop.refusal(PLAIN)


def test_a_failed_write_leaves_the_file_and_nothing_else(shop, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in shop.refusal(PLAIN)
    assert not list(shop.file.parent.glob(".*"))
