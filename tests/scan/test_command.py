"""`racekit scan`: its paths, exit statuses and reports."""

import json
import subprocess

import pytest

from tests.scan.commands import MAIL, RECEIVER, VIEWS, Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "project")


def lines(places):
    return [f"{place['file']}:{place['line']}" for place in places]


def test_the_json_has_the_path_from_the_transaction_to_the_site(shop):
    found = shop.json(status=1)
    assert (found["schema"], found["files"], found["enqueues_seen"]) == (1, 5, 1)
    (finding,) = found["findings"]
    assert finding["job"] == "shop.tasks.send_receipt"
    assert (finding["kind"], finding["certainty"], finding["fixable"]) == ("latent", "likely", True)
    assert lines([finding["opened_at"], finding["site"]]) == ["shop/views.py:8", "shop/mail.py:5"]
    assert lines(finding["calls"]) == ["shop/views.py:10", "shop/mail.py:5"]


@pytest.mark.parametrize("path", ["shop", "shop/views.py", "shop/mail.py"])
def test_a_part_of_the_project_is_judged_with_the_whole(shop, path):
    (finding,) = shop.json(path, status=1)["findings"]
    assert lines([finding["opened_at"], finding["site"]]) == ["views.py:8", "mail.py:5"]


def test_findings_that_do_not_touch_the_path_are_only_counted(shop):
    assert "No finding, 1 elsewhere in the project" in shop.scan("shop/models.py", status=0).words


def test_a_package_with_no_project_file_is_read_from_above(shop):
    (shop.root / "pyproject.toml").unlink()
    assert shop.json("shop/mail.py", status=1)["root"] == ".."


def test_the_project_ends_at_its_repository(shop):
    (shop.root / "pyproject.toml").rename(shop.root.parent / "pyproject.toml")
    (shop.root / ".git").mkdir()
    assert shop.json(status=1)["root"] == "."


def test_a_project_among_anothers_tests_is_its_own(shop):
    inner = Shop(shop.root / "tests" / "sample")
    (inner.root / "pyproject.toml").unlink()
    assert shop.json("tests/sample", status=1)["root"] == "."


def test_suspects_alone_are_inconclusive(shop):
    shop.write("shop/views.py", "")
    shop.write("shop/signals.py", RECEIVER)
    output = shop.scan(status=3).words
    assert "== Suspect" in output
    assert "== Likely" not in output
    assert "Inconclusive: 1 suspect finding." in shop.scan("--inconclusive-ok", status=0).words


def test_a_likely_finding_fails_even_where_doubt_does_not(shop):
    assert "1 likely finding" in shop.scan("--inconclusive-ok", status=1).words


def test_an_unread_file_is_never_clean(shop):
    shop.write("shop/views.py", "def pay(:\n    notify(")
    output = shop.scan(status=3).words
    assert "Not observed: shop/views.py:" in output
    assert "Read 4 of 5 files" in output
    assert [entry["file"] for entry in shop.json("shop", status=3)["unread"]] == ["views.py"]


def test_a_rails_application_is_sent_to_its_recorder_and_is_never_clean(shop):
    shop.scan("--update-baseline", status=0)
    (shop.root / "config").mkdir()
    shop.write("config/application.rb", "class Application < Rails::Application; end")
    assert "racekit init rails" in shop.scan(status=3).words


def test_no_enqueue_and_no_file_are_inconclusive(shop):
    shop.write("shop/mail.py", "def notify(order): ...")
    assert "[tool.racekit] enqueue =" in shop.scan(status=3).words
    (shop.root / "empty").mkdir()
    assert "no Python file" in shop.scan("empty", status=3).words


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing", "cannot scan missing"),
        ("pyproject.toml", "not a Python file"),
        ("--fox", "unrecognized arguments"),
        ("--fix --html shop/mail.py", "would overwrite shop/mail.py"),
        ("--sarif racekit-baseline.json", "would overwrite the baseline"),
        ("--baseline missing.json", "--update-baseline"),
        ("--update-baseline --baseline shop/mail.py", "cannot read the baseline"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(shop, arguments, words):
    done = shop.scan(*arguments.split(), status=2)
    assert words in done.stderr
    assert (done.stdout, shop.read("shop/mail.py")) == ("", MAIL)


def test_a_diff_changes_nothing_and_applies(shop):
    done = shop.scan("--diff", "--fix", status=1)
    assert (shop.read("shop/mail.py"), shop.read("shop/views.py")) == (MAIL, VIEWS)
    assert "--fix would mend 1 of 1" in done.stderr
    assert shop.json("--diff", status=1)["diff"] == done.stdout
    subprocess.run(["git", "apply"], input=done.stdout, text=True, cwd=shop.root, check=True)
    assert "No finding." in shop.scan(status=0).words


def test_a_fix_reports_what_is_left(shop):
    output = shop.scan("--fix", status=0).words
    assert "Fixed 1 finding in 1 file" in output
    assert "captureOnCommitCallbacks" in output
    assert shop.json("--fix", status=0)["fixed"]["files"] == []


def test_a_fix_stays_inside_the_path(shop):
    shop.scan("shop/models.py", "--fix", status=0)
    assert (shop.read("shop/mail.py"), shop.read("shop/views.py")) == (MAIL, VIEWS)


def test_hundreds_of_findings_stay_short_unless_all_are_asked_for(shop):
    view = VIEWS[VIEWS.index("def pay") :].replace("notify(order)", "pack.delay(order.pk)")
    views = [view.replace("pay", f"pay_{number}") for number in range(300)]
    shop.write("shop/views.py", "\n".join(["from shop.tasks import pack", VIEWS, *views]))
    output = shop.scan(status=1).stdout
    assert len(output.splitlines()) < 180
    assert "291 more sites" in output
    assert output.count("captureOnCommitCallbacks") == 1
    assert shop.scan("-v", status=1).stdout.count("Enqueued at") == 301


def test_sarif_has_the_flow_and_a_fingerprint_that_survives_moved_code(shop):
    def result():
        shop.scan("--sarif", "out.sarif", status=1)
        (only,) = json.loads(shop.read("out.sarif"))["runs"][0]["results"]
        return only

    before = result()
    steps = before["codeFlows"][0]["threadFlows"][0]["locations"]
    places = [step["location"]["physicalLocation"] for step in steps]
    assert [(one["artifactLocation"]["uri"], one["region"]["startLine"]) for one in places] == [
        ("shop/views.py", 8),
        ("shop/views.py", 10),
        ("shop/mail.py", 5),
    ]
    shop.write("shop/mail.py", f"\n\n{MAIL}")
    assert result()["partialFingerprints"] == before["partialFingerprints"]


def test_the_users_text_stays_text(shop):
    shop.edit("shop/mail.py", "order.pk)", "order.pk, '<script>x</script>\x1b[2J')")
    output = shop.scan("--html", "out.html", status=1).stdout
    assert "\\x1b[2J" in output
    assert "\x1b" not in output
    assert "&lt;script&gt;x" in shop.read("out.html")
    assert "<script>x" not in shop.read("out.html")


def test_it_is_listed_with_the_other_commands(shop):
    assert "scan Find and fix" in shop.run("racekit", "--help", status=0).words
