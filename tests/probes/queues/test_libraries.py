"""What is loaded by name exists, and a probe that fails says so."""

import gc
import subprocess
import sys
from importlib import import_module
from unittest import mock

import pytest

import racekit
from racekit.probes.enqueues.wrapping import describe_run
from racekit.probes.registry import Lazy, Probe
from tests.probes.queues import shop


def test_every_lazy_name_exists():
    import_module("racekit.deferral.tracking")
    gc.collect()
    loaders = [each for each in gc.get_objects() if type(each) is Lazy]
    assert len(loaders) > 40
    assert all(callable(loader.load()) for loader in loaders)


def test_every_public_name_exists():
    assert [getattr(racekit, name).__name__ for name in racekit.__all__] == racekit.__all__


@pytest.mark.parametrize(
    ("module", "name"), [("racekit.probes.misspelt", "attach"), ("racekit.errors", "misspelt")]
)
def test_a_wrong_name_is_not_blamed_on_the_library(module, name):
    with pytest.raises(LookupError, match="misspelt"):
        Probe("sys", "sys", Lazy(module, name)).acquire()


def test_the_facts_need_only_the_standard_library(pytestconfig):
    # -S leaves out every installed package.
    command = [sys.executable, "-S", "-c", "import racekit.scan.finding"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_run_that_cannot_be_described_is_a_blind_spot(heard):
    assert describe_run(lambda message: message["name"], {}) is None
    assert heard.blind_spots == ["a run of a job that could not be described (KeyError)"]


def test_a_mocked_enqueue_that_cannot_be_described_is_a_blind_spot(heard):
    with mock.patch.object(shop.app, "send_task"):
        shop.app.send_task()
    assert heard.blind_spots == ["a call of a mock that was not understood (TypeError)"]


def test_each_clients_probe_attaches_during_its_import():
    script = """
from racekit.libraries import QUEUES
from racekit.probes.mocks import MOCKS
from racekit.probes.registry import probing
with probing(QUEUES + MOCKS):
    import aio_pika, aiokafka, botocore.client, channels_redis.pubsub, confluent_kafka.aio
    import kafka, kombu.messaging, pika, redis, temporalio.client
    print([probe.problem for probe in QUEUES + MOCKS if probe.problem])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
