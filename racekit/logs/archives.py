"""Compressed files and archives, known by their first bytes, since names and pipes do not tell."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from racekit.errors import RacekitError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_TAR = re.compile(rb"(?s).{257}ustar(\0|  \0)")
_DAMAGE = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
# An archive can be made to contain itself. What lies deeper is reported as binary.
_DEEPEST = 6

Member = tuple[str, IO[bytes]]


class _Forwards(io.RawIOBase):
    """A stream that is only read on. A member of a streamed tar file fails if asked to seek."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return int(self._stream.readinto(buffer))


def unpack(name: str, stream: io.BufferedReader[Any], depth: int = 0) -> Iterator[Member]:
    """The files in a stream, decompressed. Each can be read only until the next is asked for."""
    with explaining(name):
        head = stream.peek(tarfile.BLOCKSIZE) if depth < _DEEPEST else b""
        members: Iterator[tuple[str, Any]]
        if opener := next((o for mark, o in _COMPRESSIONS.items() if re.match(mark, head)), None):
            members = iter([(name, opener(stream))])
        elif head.startswith(_ZIP):
            members = _zip_members(name, stream)
        elif _TAR.match(head):
            members = _tar_members(name, stream)
        else:
            yield name, stream
            return
        for member, content in members:
            with io.BufferedReader(_Forwards(content)) as buffered:
                yield from unpack(member, buffered, depth + 1)


@contextmanager
def explaining(name: str) -> Iterator[None]:
    """Turns a failure to read this file into advice."""
    try:
        yield
    except (OSError, *_DAMAGE) as error:
        # gzip and bz2 report bad data as an OSError with no number.
        if isinstance(error, OSError) and error.errno:
            raise RacekitError(
                f"cannot read {name}: {error.strerror}. Check the path and its permissions."
            ) from error
        raise RacekitError(
            f"{name} is damaged or unfinished ({error}). Copy it again, or recover what it holds "
            "with its own tool, such as `gzip -dc`, and analyze that."
        ) from error


def _zip_members(name: str, stream: IO[bytes]) -> Iterator[Member]:
    with ExitStack() as stack:
        if not stream.seekable():
            # A zip file's index is at its end.
            copy = stack.enter_context(tempfile.TemporaryFile(prefix="racekit-analyze-"))
            shutil.copyfileobj(stream, copy)
            stream = copy
        try:
            archive = stack.enter_context(zipfile.ZipFile(stream))
            for entry in archive.infolist():
                if not entry.is_dir():
                    yield _inside(name, entry.filename), archive.open(entry)
        except RuntimeError as error:
            raise RacekitError(
                f"{name} is encrypted, or packed in a way that Python cannot read. "
                "Unpack it with `unzip`, and analyze the files."
            ) from error


def _tar_members(name: str, stream: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=tarfile.BLOCKSIZE) as archive:
        for entry in archive:
            if entry.isfile() and (content := archive.extractfile(entry)):
                yield _inside(name, entry.name), content
    # tarfile takes a damaged header for the end, which would lose the later members silently.
    # Reading on also makes the decompressor test its checksum.
    padding = iter(lambda: stream.read(tarfile.RECORDSIZE), b"")
    if {any(part) for part in padding} != {False}:
        raise tarfile.ReadError("it does not end as a tar file does")


def _inside(archive: str, member: str) -> str:
    printable = member.encode(errors="replace").decode()
    return f"{archive}/{PurePosixPath(printable.lstrip('/'))}"
