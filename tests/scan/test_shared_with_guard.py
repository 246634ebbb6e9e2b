"""The scan and the guard honour the same baseline, `allow` entries and comments."""

import json
import re

import pytest

from racekit.rule.allowing import Allowance
from racekit.rule.call_paths import ANY, CallPath, may_be_one_job
from racekit.rule.comments import AllowComments
from racekit.rule.project import Project
from tests.scan.commands import Shop

TEST = """\
import celery, django
from django.conf import settings
from django.db import connection

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["shop"])
django.setup()
app = celery.Celery(broker="memory://")

def test_pay():
    from shop import models, views

    with connection.schema_editor() as editor:
        editor.create_model(models.Order)
    views.pay()
"""
BASELINE = "racekit-baseline.json"


@pytest.fixture(params=["through a helper", "in the block"])
def shop(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    shop = Shop(tmp_path)
    shop.write("test_pay.py", TEST)
    if request.param == "in the block":
        shop.edit("shop/views.py", "mail import notify", "tasks import send_receipt")
        shop.edit("shop/views.py", "notify(order)", "send_receipt.delay(order.pk)")
    return shop


through_a_helper = pytest.mark.parametrize("shop", ["through a helper"], indirect=True)


def guard(shop, *arguments, status):
    plugin = "-p", "racekit.testing.plugin"
    return shop.run("pytest", *plugin, "--racekit", *arguments, status=status)


def writers(shop):
    return sorted(entry.get("by", "guard") for entry in json.loads(shop.read(BASELINE))["findings"])


def test_the_guards_baseline_covers_the_scan(shop):
    guard(shop, "--racekit-update-baseline", status=0)
    assert "No new finding, 1 in the baseline" in shop.scan(status=0).words


def test_the_scans_baseline_covers_the_guard(shop):
    shop.scan("--update-baseline", status=0)
    assert "1 in the baseline" in guard(shop, status=0).words


@pytest.mark.parametrize(
    ("at_run_time", "same"),
    [
        ("pack", True),
        ("shop.tasks:pack", True),
        ("shop.tasks.pack, shop.tasks.ship", True),
        ("shop.tasks.unpack", False),
        ("depot.tasks.pack", False),
    ],
)
def test_a_queues_name_for_a_job_matches_the_sources(at_run_time, same):
    assert may_be_one_job("shop.tasks.pack", at_run_time) is same
    assert may_be_one_job(at_run_time, "shop.tasks.pack") is same


@through_a_helper
def test_each_tool_replaces_only_its_own_entries(shop):
    shop.scan("--update-baseline", status=0)
    guard(shop, "--racekit-update-baseline", status=0)
    assert writers(shop) == ["guard", "scan"]
    shop.edit("shop/views.py", "        notify", "    notify")
    assert "Baseline entries that were not found" in shop.scan(status=0).words
    assert "0 added, 1 removed" in shop.scan("--update-baseline", status=0).words
    assert writers(shop) == ["guard"]


@through_a_helper
def test_an_update_keeps_what_it_did_not_look_at(shop):
    shop.scan("--update-baseline", status=0)
    shop.scan("shop/models.py", "--update-baseline", status=0)
    shop.edit("shop/mail.py", ".delay(", ".unknown(")
    shop.scan("--update-baseline", status=3)
    shop.edit("shop/mail.py", ".unknown(", ".delay(")
    shop.write("shop/views.py", "def pay(:\n    notify(")
    shop.scan("--update-baseline", status=3)
    assert writers(shop) == ["scan"]


def test_the_allow_entry_that_either_prints_covers_both(shop):
    for output in guard(shop, status=1).stdout, shop.scan("-v", status=1).stdout:
        shop.write("pyproject.toml", "[tool.racekit]\n" + re.search(r"allow = \[.*", output)[0])
        assert "1 allowed" in shop.scan(status=0).words
        assert "1 allowed" in guard(shop, status=0).words


@pytest.mark.parametrize(
    ("entry", "covered"),
    [
        ({"job": "send_alert"}, False),
        ({"job": "send_alert", "function": "*", "caller": "*"}, False),
        ({"job": "send_alert", "function": "shop.mail.notify", "caller": "shop.views.pay"}, True),
    ],
)
def test_an_unknown_job_is_allowed_only_in_a_named_function(entry, covered):
    path = CallPath(ANY, "shop/mail.py::notify", ANY, "shop/mail.py::notify")
    assert Allowance("intended", **entry).covers(path) is covered


@through_a_helper
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("mail", "(order.pk)", "(\n        order.pk,  # racekit: allow it is harmless\n    )"),
        ("views", "notify(order)", "# racekit: allow it is harmless\n        notify(order)"),
        ("views", "atomic():", "atomic():  # noqa  # racekit: allow it is harmless  # nosec"),
    ],
)
def test_a_comment_on_the_path_allows_it_for_both(shop, file, old, new):
    shop.edit(f"shop/{file}.py", old, new)
    found = shop.json(status=0)
    assert ([one["reason"] for one in found["allowed"]], found["warnings"]) == (
        ["it is harmless"],
        [],
    )
    assert "1 allowed" in guard(shop, status=0).words


@through_a_helper
def test_a_comment_with_no_reason_allows_nothing_and_both_say_so(shop):
    shop.edit("shop/mail.py", "(order.pk)", "(order.pk)  # racekit: allow")
    assert "shop/mail.py:5 gives no reason" in shop.scan(status=1).words
    assert "shop/mail.py:5 gives no reason" in guard(shop, status=1).words


@through_a_helper
def test_a_comment_off_the_path_is_called_unused(shop):
    shop.edit("shop/views.py", '"paid")', '"paid")  # racekit: allow it is harmless')
    assert "shop/views.py:9 allows nothing" in shop.scan(status=1).words


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("send('# racekit: allow why')", []),
        ('"""\n# racekit: allow why\n"""\nsend()', []),
        ("send()  # racekit: allowed why", []),
        ("send()  #\xa0racekit:\xa0allow why", [("why", [1])]),
        ("send()  #Racekit:allow: see #12", [("see #12", [1])]),
        ("send()  # racekit: allow  # noqa", [("", [1])]),
        ("# racekit: allow why\r\n# and more\r\nsend(\r\n)\r\nsend()", [("why", [3, 4])]),
        ("# racekit: allow why\n\nsend()", [("why", [])]),
        ("# racekit: allow why\n@atomic\ndef pay():\n    send()", [("why", [2, 3])]),
        ("send()  # racekit: allow why\nbroken(", [("why", [1])]),
    ],
)
def test_what_a_comment_covers(tmp_path, source, expected):
    (tmp_path / "shop.py").write_bytes(source.encode())
    found = AllowComments(Project(tmp_path)).in_file("shop.py")
    assert [(comment.reason, list(comment.lines)) for comment in found] == expected
