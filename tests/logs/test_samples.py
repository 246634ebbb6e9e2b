"""Accuracy on logs that real stacks wrote, against what really happened."""

from functools import cache

import pytest

from benchmarks.accuracy import SAMPLES, Score, cases, inputs_of, score
from racekit.findings import Certainty, ExitStatus, Kind
from racekit.logs import analyze

CAUSAL = ["rails_debug_json", "rails_debug_text", "structlog_causal"]
INPUTS = [(case.name, name) for case in cases() for name in inputs_of(case)]
INFERRED = [(case, name) for case, name in INPUTS if case not in CAUSAL and name != "worker alone"]


@cache
def scored(case: str, name: str) -> Score:
    return score(SAMPLES / case, inputs_of(SAMPLES / case)[name])


@pytest.mark.parametrize(("case", "name"), INPUTS)
def test_nothing_sure_is_wrong(case, name):
    result = scored(case, name)
    assert result.wrong == []
    assert [stray for stray in result.strays if stray.certainty is not Certainty.SUSPECT] == []


@pytest.mark.parametrize("case", CAUSAL)
def test_logs_that_show_the_enqueue_find_and_prove_races(case):
    result = scored(case, "all files")
    assert result.recall >= 0.95
    assert result.precision >= 0.90
    assert result.proven >= 0.70


@pytest.mark.parametrize("case", CAUSAL)
def test_logs_that_show_the_enqueue_name_every_latent_and_phantom_job(case):
    result = scored(case, "all files")
    assert [job for job in result.labelled("latent") if job.kind is None] == []
    shown = [job for job in result.labelled("phantom") if not job.rollback_is_unlogged]
    assert {job.kind for job in shown} == {Kind.PHANTOM}


@pytest.mark.parametrize(("case", "name"), INFERRED)
def test_other_logs_find_most_races(case, name):
    result = scored(case, name)
    assert result.recall >= 0.75
    assert result.precision >= 0.65


@pytest.mark.parametrize("case", [case.name for case in cases()])
def test_a_workers_log_alone_proves_nothing(case):
    certainties = {job.certainty for job in scored(case, "worker alone").jobs}
    assert certainties == {Certainty.SUSPECT, None}


@pytest.mark.parametrize("case", ["pg_log_statement", "pg_min_duration"])
def test_a_servers_destinations_agree_apart_and_together(case):
    together, *apart = (
        [(job.kind, job.certainty, job.finding and job.finding.entity) for job in result.jobs]
        for result in (scored(case, name) for name in inputs_of(SAMPLES / case))
    )
    assert apart[:3] == [together] * 3


def test_the_plain_trace_is_one_proven_loss():
    analysis = analyze([SAMPLES / "causal_plain" / "trace.log"])
    assert [(f.kind, f.certainty, f.entity, f.effect_lost) for f in analysis.findings] == [
        (Kind.EARLY, Certainty.PROVEN, "order=4821", True)
    ]
    assert analysis.exit_status is ExitStatus.FOUND
