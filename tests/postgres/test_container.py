"""Where the Docker source connects to. The engine and the connection are both mocks."""

from unittest.mock import MagicMock

import pytest

from racekit.errors import RacekitError
from racekit.postgres import container

PUBLISHED, OWN = ("127.0.0.1", "49153"), ("172.18.0.5", "5432")


@pytest.mark.parametrize(
    ("mode", "listening", "tried"),
    [
        ("docker_host", PUBLISHED, [PUBLISHED]),
        ("bridge_ip", OWN, [OWN]),
        ("gateway_ip", PUBLISHED, [PUBLISHED]),
        ("gateway_ip", OWN, [PUBLISHED, OWN]),
    ],
)
def test_the_host_and_the_port_belong_together(monkeypatch, mode, listening, tried):
    containers = pytest.importorskip("testcontainers.core.container")
    from testcontainers.core.config import ConnectionMode, testcontainers_config

    engine, asked = MagicMock(), []
    engine.get_connection_mode.return_value = ConnectionMode[mode]
    engine.port.return_value, engine.bridge_ip.return_value = PUBLISHED[1], OWN[0]
    engine.create.return_value.status = engine.run.return_value.status = "running"

    def connect(params, **options):
        asked.append((params["host"], params["port"]))
        if asked[-1] != listening:
            raise RacekitError("refused")
        return MagicMock()

    monkeypatch.setattr(containers, "DockerClient", lambda **options: engine)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    monkeypatch.setattr(container.dsn, "connect", connect)
    with container.running_container() as params:
        assert (params["host"], params["port"]) == listening
    assert asked == tried
