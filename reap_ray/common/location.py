"""A path on a disk or an object store, with atomic writes."""

import json
import os
import posixpath
import re
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from reap_ray.common.errors import DamagedFileError, InputError, first_line
from reap_ray.common.text import redact
from reap_ray.common.throttling import with_back_off

PARTIAL_FILE = re.compile(r"\.[0-9a-f]{32}\.partial")
"""The name of a file while it is written."""
Place: TypeAlias = "str | os.PathLike[str] | Location"
_URI = re.compile(r"([^:]+://[^/?]*)([^?]*)(.*)", re.DOTALL)


def is_uri(text: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]*://", text) is not None


@dataclass(frozen=True)
class Location:
    """Prints without credentials, which only its file system object holds."""

    path: str
    scheme: str = ""
    filesystem: fs.FileSystem = field(default_factory=fs.LocalFileSystem, compare=False, repr=False)
    _around_path: tuple[str, str] = field(default=("", ""), compare=False, repr=False)
    """What precedes and follows the path in its URI."""

    @classmethod
    def of(cls, where: Place) -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if not text.strip():
            raise InputError(
                "A path is empty, as when a shell variable is not set. Give one, or . for the "
                "working folder."
            )
        if not is_uri(text):
            return cls(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
        host, typed, options = _URI.split(text)[1:4]
        try:  # people type spaces, accents and # as they are
            filesystem, path = fs.FileSystem.from_uri(host + quote(unquote(typed)) + options)
        except (OSError, ValueError, ImportError) as error:
            reason = redact(first_line(error))
            raise InputError(f"Cannot open {redact(text)}: {reason}. Check the URI.") from None
        scheme = "" if isinstance(filesystem, fs.LocalFileSystem) else text.split(":")[0]
        return cls(path.rstrip("/"), scheme, filesystem, (host, options))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    @property
    def uri(self) -> str:
        """Text that opens it again, with its credentials and options. Never show or store it."""
        if self.is_local:
            return self.path
        host, options = self._around_path
        inner = self.path.removeprefix(re.split("[@/]", host)[-1])  # less the bucket, if it has one
        return host + quote(inner) + options

    def __truediv__(self, child: str) -> "Location":
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, child)))

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return replace(self, path=posixpath.dirname(self.path))

    def info(self) -> fs.FileInfo:
        return self.ask_about(self.path)

    def patiently(self, request: Callable[..., Any]) -> Callable[..., Any]:
        """`request`, which is safe to repeat, made to wait for a busy store."""
        return request if self.is_local else with_back_off(request)

    def ask_about(self, paths: str | fs.FileSelector) -> Any:
        return self.patiently(self.filesystem.get_file_info)(paths)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self, hidden: bool = False) -> list["Location"]:
        found = self.ask_about(fs.FileSelector(self.path, allow_not_found=True))
        names = sorted(info.base_name for info in found)
        return [self / name for name in names if hidden or not name.startswith(".")]

    def subfolders(self) -> list["Location"]:
        found = self.ask_about(fs.FileSelector(self.path, allow_not_found=True))
        names = sorted(info.base_name for info in found if not info.is_file)
        return [self / name for name in names if not name.startswith(".")]

    def file_sizes(self) -> dict[str, int]:
        """Of every file below this folder, by its relative path."""
        below = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        files = (info for info in self.ask_about(below) if info.is_file)
        return {posixpath.relpath(info.path, self.path): info.size for info in files}

    def make_folder(self) -> None:
        """Before any node looks for it, since NFS remembers a miss. Object stores need none."""
        if self.is_local:
            Path(self.path).mkdir(parents=True, exist_ok=True)

    def read_bytes(self, offset: int = 0, length: int | None = None) -> bytes:
        if self.is_local:
            with Path(self.path).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        return self._read_remote(offset, length)

    @with_back_off
    def _read_remote(self, offset: int, length: int | None) -> bytes:
        with self.filesystem.open_input_file(self.path) as remote:
            return bytes(remote.read_at(remote.size() if length is None else length, offset))

    @with_back_off
    def _write_remote(self, data: bytes) -> None:
        """An object appears only when its upload completes."""
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(data)

    def write_bytes(self, data: bytes, executable: bool = False) -> None:
        """Readers see the old content or the new, never a part."""
        if not self.is_local:
            self._write_remote(data)
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{self._partial_prefix}{uuid.uuid4().hex[8:]}.partial")
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if executable:
                partial.chmod(partial.stat().st_mode | 0o111)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    @property
    def _partial_prefix(self) -> str:
        return f".{zlib.crc32(os.fsencode(self.name)):08x}"

    def discard_partial_writes(self) -> None:
        """What a killed process left of this file."""
        if self.is_local:
            for partial in Path(self.path).parent.glob(f"{self._partial_prefix}*.partial"):
                partial.unlink(missing_ok=True)

    def read_json(self) -> Any:
        try:
            return json.loads(self.read_bytes())
        except (ValueError, RecursionError) as error:
            raise DamagedFileError(self, f"it is not valid JSON: {error}") from None

    def write_json(self, value: object, indent: int | None = 1) -> None:
        self.write_bytes(json.dumps(value, indent=indent).encode() + b"\n")

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        content = pa.BufferReader(self.read_bytes())  # so that a failure below is damage
        try:
            return pq.ParquetFile(content, page_checksum_verification=True).read(columns)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DamagedFileError(self, first_line(error)) from None

    def write_table(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
        self.write_bytes(sink.getvalue().to_pybytes())

    def delete(self) -> None:
        """One file, if it is there. Folders go through `guard`."""
        if self.info().is_file:
            with suppress(FileNotFoundError):
                self.patiently(self.filesystem.delete_file)(self.path)

    def move_to(self, target: "Location") -> None:
        if self.is_local:
            self.filesystem.move(self.path, target.path)
        elif self.is_folder():  # object stores cannot rename one
            for child in self.children(hidden=True):
                child.move_to(target / child.name)
            self.patiently(self.filesystem.delete_dir)(self.path)
        else:
            self._move_remote(target)

    @with_back_off
    def _move_remote(self, target: "Location") -> None:
        if self.exists() or not target.exists():  # or else a refused attempt had got that far
            self.filesystem.move(self.path, target.path)


def user_cache() -> Location:
    """Where work outside a job is cached. A job caches under its storage instead."""
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Location.of(os.environ.get("REAP_CACHE") or f"{base}/reap")


def shard_cache_folder() -> Location:
    """Where a machine keeps its copies of remote shards, unless a job names another folder."""
    return user_cache() / "shard-copies"
