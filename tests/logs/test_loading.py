"""No line is passed over, however rare it is and however its file is packed."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from racekit.errors import RacekitError
from racekit.logs import analyze, files, loading
from racekit.logs.archives import zstd
from racekit.logs.readers import CLUES
from racekit.logs.readers.errors import ErrorReader
from racekit.logs.readers.rails import RailsReader, SidekiqReader
from racekit.logs.readers.sql_logs import DjangoReader, PostgresReader
from racekit.logs.readers.trace import TraceReader
from racekit.logs.readers.workers import CeleryReader, DramatiqReader, HueyReader

SAMPLE = (Path(__file__).parent / "samples" / "causal_plain" / "trace.log").read_bytes()
PHANTOM = [
    json.dumps(
        {"racekit": 1, "process": "p", "actor": "request", "transaction": "t", "seq": seq}
        | {"event": event, "time": f"2026-03-01T10:00:00.00{seq}000+00:00", **fields}
    )
    for seq, (event, fields) in enumerate(
        [
            ("begin", {}),
            ("write", {"table": "orders"}),
            ("published", {"job": "send_receipt", "job_id": "j"}),
            ("rollback", {}),
        ],
        1,
    )
]


def buried(path, lines, noise):
    words = map("".join, itertools.product("ghijklmnop", repeat=4))
    around = [noise.replace("WORD", word) for word in words]
    path.write_text("\n".join([*around[:7001], *lines, *around[7001:], ""]))
    return path


def kinds(analysis):
    return [finding.kind.value for finding in analysis.findings]


@pytest.mark.parametrize(
    ("prefix", "noise"),
    [
        ("INFO racekit ", "INFO app served page WORD"),
        ("INFO racekit ", 'INFO app installed "racekit" for WORD'),
        ("", '{"event": "task_started", "task_id": "WORD"}'),
        (
            "2026-03-01T10:00:00.000Z pid=1 tid=a INFO: ",
            "2026-03-01T10:00:00.000Z pid=1 tid=a INFO: WORD",
        ),
    ],
)
def test_a_few_recorded_lines_among_many_others(tmp_path, prefix, noise):
    log = buried(tmp_path / "log", [prefix + line for line in PHANTOM], noise)
    assert kinds(analyze([log])) == ["phantom"]


@pytest.mark.parametrize(
    ("reader", "line"),
    [
        (TraceReader, '{"racekit": 1}'),
        (RailsReader, "Enqueued Receipt (Job ID: 7) to Sidekiq(default)"),
        (RailsReader, "  TRANSACTION (0.1ms)  BEGIN"),
        (RailsReader, 'Started POST "/orders" for 127.0.0.1'),
        (RailsReader, "Completed 200 OK in 3ms"),
        (SidekiqReader, "pid=1 tid=a INFO: start"),
        (SidekiqReader, '{"tid":"a","lvl":"INFO","msg":"start"}'),
        (PostgresReader, "LOG:  statement: BEGIN"),
        (PostgresReader, "STATEMENT:  COMMIT"),
        (PostgresReader, '{"error_severity":"LOG"}'),
        (DjangoReader, "(0.001) BEGIN; args=None"),
        *[
            (CeleryReader, f"Task send[7] {verb}")
            for verb in ("received", "succeeded", "retry", "raised", "reject")
        ],
        (CeleryReader, "Received task: send[7]"),
        (CeleryReader, "[10:00:00: WARNING/ForkPoolWorker-1] late"),
        (DramatiqReader, "[PID 1] [Thread-2] [dramatiq.worker] [INFO] ready"),
        (HueyReader, "INFO:huey:Worker-1:Executing send"),
        *[
            (ErrorReader, error)
            for error in ("DoesNotExist", "NoResultFound", "RecordNotFound", "'NoneType' object")
        ],
    ],
)
def test_a_line_that_has_a_clue_has_one_of_its_marks(reader, line):
    clue = CLUES[reader]
    assert re.search(clue.pattern, line)
    assert any(mark in line for mark in clue.marks)


def test_a_few_lines_of_a_format_that_has_no_clue(tmp_path):
    log = buried(tmp_path / "log", SAMPLE.decode().splitlines(), "served page WORD")
    assert kinds(analyze([log])) == ["early"]


def test_compressed_events_give_the_same_analysis(tmp_path, monkeypatch):
    """Only an insert of over 122,880 rows is compressed. Untimed events are updated afterwards."""
    (tmp_path / "log").write_bytes(b"order wrote cart=1 transaction=none\n" * 125_000 + SAMPLE)
    plain = analyze([tmp_path])
    monkeypatch.setattr(loading, "_LARGE_INPUT_CHARACTERS", 0)
    assert kinds(plain) == ["early"]
    assert analyze([tmp_path]) == plain


def test_a_long_token_reaches_python_shortened_and_the_checker_whole(tmp_path):
    key = "7" * 50_000
    (tmp_path / "log").write_text(SAMPLE.decode().replace("4821", key))
    assert [finding.entity for finding in analyze([tmp_path / "log"]).findings] == [f"order={key}"]


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


MEMBERS = {"README": b"Logs", "./.git/HEAD": b"x", "app/web.log.1": gzip.compress(SAMPLE)}
PACKED = {
    "log.bz2": (bz2.compress(SAMPLE), ""),
    "log.xz": (lzma.compress(SAMPLE), ""),
    "log.zst": (zstd.compress(SAMPLE[:50]) + zstd.compress(SAMPLE[50:]), ""),
    "logs.zip": (zipped(MEMBERS), "/app/web.log.1"),
    "logs.tar.gz": (gzip.compress(tarred(MEMBERS)), "/app/web.log.1"),
    "nested.tar.xz": (lzma.compress(tarred({"a.zip": zipped(MEMBERS)})), "/a.zip/app/web.log.1"),
}


@pytest.mark.parametrize("name", PACKED)
def test_packed_logs_are_read_and_named_in_the_evidence(tmp_path, name):
    content, member = PACKED[name]
    (path := tmp_path / name).write_bytes(content)
    analysis = analyze([path])
    (finding,) = analysis.findings
    assert {site.file for site in finding.evidence.lines} == {f"{path}{member}"}
    assert [file.file for file in analysis.files] == [f"{path}{member}"]
    assert list(files.LogFile(f"{path}{member}").blocks()) == [(0, SAMPLE.decode().rstrip("\n"))]


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_file_that_was_cut_short_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(PACKED[name][0][:-6])
    with pytest.raises(RacekitError, match=f"{name}.* is damaged or unfinished"):
        analyze([tmp_path / name])


@pytest.mark.parametrize("rest", [b"", b"x" * 2048])
def test_a_tar_file_that_breaks_off_between_members_is_refused(tmp_path, rest):
    (tmp_path / "logs.tar").write_bytes(tarred({"a": b"one\n", "b": SAMPLE})[:1024] + rest)
    with pytest.raises(RacekitError, match="damaged or unfinished"):
        analyze([tmp_path / "logs.tar"])


def test_an_archive_without_logs_is_refused(tmp_path):
    (tmp_path / "logs.zip").write_bytes(zipped({"README": b"Logs"}))
    with pytest.raises(RacekitError, match="holds no logs"):
        analyze([tmp_path / "logs.zip"])


def test_an_archive_on_standard_input():
    command = [sys.executable, "-m", "racekit", "analyze", "--json"]
    content = zipped({"a.log": b"\n", "b.log": SAMPLE})
    result = subprocess.run(command, input=content, capture_output=True, check=False)
    assert json.loads(result.stdout)["findings"][0]["evidence"][0] == {"file": "-/b.log", "line": 1}
