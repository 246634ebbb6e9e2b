"""Each exemption in the rule with its counter-example, and the jobs that deferral gets wrong."""

import pytest

pytestmark = pytest.mark.xdist_group("counter_examples")

# For each test of the project: its findings as "kind certainty", and then its advice.
EXPECTED = {
    "earlier_callback_fails[fragile]": ["lost proven", "fragile-callback"],
    "earlier_callback_fails[robust]": [],
    "earlier_callback_could_fail": ["callbacks-never-ran", "fragile-callback"],
    "fix_under_a_wrapper": [],
    "replica[wrapped]": ["replica-read"],
    "replica[committed]": ["replica-read"],
    "dropped_by_another_alias": ["lost likely"],
    "waits_for_its_own_alias[ledger-default]": [],
    "waits_for_its_own_alias[default-ledger]": [],
    "dropped_with_its_own_row": [],
    "waits_for_the_alias_of_another_row": ["latent proven"],
    "stores_the_id[weigh_by_own_id]": ["latent proven"],
    "stores_the_id[log_own_id]": [],
    "finds_the_row_by_the_id": ["latent proven"],
    "adds_a_row_with_the_id[elsewhere.weigh]": ["row-keyed-by-job-id"],
    "adds_a_row_with_the_id[yard.jobs.weigh]": [],
    "named_function[emit]": ["latent proven"],
    "named_function[store]": [],
    "named_function_with_its_own_block": ["latent proven"],
    "home_made_deferral[kept]": ["phantom likely"],
    "home_made_deferral[cleared]": [],
    "home_made_deferral_of_a_generated_key": ["phantom likely"],
    "retry_after_a_rollback": [],
    "row_made_anew": [],
    "fix_behind_a_mock": [],
    "signal_sent_by_save": ["signal-receiver"],
    "fixture_writes_later": [],
}


@pytest.mark.parametrize("test", EXPECTED)
def test_verdict(run_project, test):
    run, node_id = run_project("counter_examples"), f"tests/test_flows.py::test_{test}"
    assert node_id in run.passed(), run.output[-3000:]
    findings = [f"{one['kind']} {one['certainty']}" for one in run.entries("findings", node_id)]
    assert findings + [one["rule"] for one in run.entries("advice", node_id)] == EXPECTED[test]


def test_every_test_has_a_verdict_and_nothing_went_unjudged(run_project):
    run = run_project("counter_examples")
    assert (len(run.passed()), run.report["blind_spots"]) == (len(EXPECTED), [])


def test_callbacks_that_a_wrapper_or_a_mock_hides_count_as_seen(run_project):
    assert run_project("counter_examples").report["libraries"]["Celery (deferred)"] == 4
