"""The one way to write where a user points, and to delete more than one file.

A destination is claimed before the work starts, and checked again as it is written. Links are
followed, and only what carries this product's mark is replaced or deleted.
"""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from reap_ray.common.errors import DamagedFileError, InputError, first_line, name_some
from reap_ray.common.location import PARTIAL_FILE, Location, Place

_MARKED_BYTES = 1024
_WORKSPACE = ".reap-unfinished"
_LEFT_BY_SYSTEMS = {"lost+found", "thumbs.db", "desktop.ini", "system volume information"}


@dataclass(frozen=True)
class OutputFile:
    location: Location
    mark: str | None

    @classmethod
    def claim(cls, where: Place, mark: str | None = None) -> Self:
        """A file that is there already is replaced only if its first bytes hold `mark`."""
        claimed = cls(followed(where), mark)
        claimed._require_free()
        require_writable(claimed.location.parent)
        return claimed

    def write(self, data: bytes) -> None:
        self._require_free()
        self.location.discard_partial_writes()
        self.location.write_bytes(data)

    def _require_free(self) -> None:
        file, mark = self.location, self.mark
        if mark and file.info().is_file and mark.encode() in file.read_bytes(0, _MARKED_BYTES):
            return
        if file.exists():
            other = f", and is no {mark}" if mark else ""
            raise InputError(f"{file} already exists{other}. Remove it, or choose a new file.")


@dataclass(frozen=True)
class OutputFolder:
    """Filled in place, since it may be a mount point or the working folder."""

    location: Location
    last: str
    """The file without which nothing opens the folder. It is the last to arrive."""
    earlier: Collection[str]
    """The files of an earlier result, which give way once the new one is whole."""
    shared: bool
    """Whether the user's own files may lie beside the result."""

    @classmethod
    def claim(
        cls, where: Place, last: str, *, earlier: Collection[str] = (), shared: bool = False
    ) -> Self:
        claimed = cls(followed(where), last, earlier, shared)
        claimed._require_free()
        require_writable(claimed.location)
        return claimed

    @contextmanager
    def filling(self) -> Iterator[Location]:
        """An empty folder, whose files move here if the block ends well."""
        folder, staged = self.location, self._workspace / "files"
        is_new = not folder.exists()
        folder.make_folder()
        with _alone_in(folder):
            self._require_free()
            delete_tree(staged if self._half_moved() else self._workspace)
            try:
                yield staged
                self._move_in(staged)
            finally:
                with suppress(OSError):  # the next attempt removes what is left
                    delete_tree(staged if self._half_moved() else self._workspace)
                    if is_new:
                        _remove_if_empty(folder)

    @property
    def _workspace(self) -> Location:
        return self.location / _WORKSPACE

    def _half_moved(self) -> set[str]:
        """The files of an attempt that was killed as they moved in."""
        if not (self.location / self.last).exists():
            with suppress(FileNotFoundError, NotADirectoryError, DamagedFileError):
                return set((self._workspace / "moving.json").read_json())
        return set()

    def _require_free(self, names: Collection[str] = ()) -> None:
        folder = self.location
        if folder.exists() and not folder.is_folder():
            raise InputError(f"{folder} already exists, and is not a folder. Choose a new folder.")
        present = {child.name for child in folder.children(hidden=True)}
        if folder.is_local and folder.exists():  # pyarrow lists no dangling links
            present |= {entry.name for entry in Path(folder.path).iterdir()}
        foreign = sorted(present - {*self.earlier, *self._half_moved()})
        if not self.shared and (held := list(filter(_is_content, foreign))):
            raise InputError(
                f"{folder} already exists, and holds {name_some(held, 3)}. Remove it, or choose a "
                "new or empty folder."
            )
        if in_the_way := [name for name in foreign if name in names]:
            raise InputError(
                f"This would replace {name_some(in_the_way, 5)} in {folder}, which reap did not "
                "write, or which changed since. Move them, or choose another folder."
            )

    def _move_in(self, staged: Location) -> None:
        names = {file.name for file in staged.children(hidden=True)}
        self._require_free(names)
        outdated = {*self.earlier, *self._half_moved()} - names
        (self._workspace / "moving.json").write_json(sorted(names | outdated))
        for name in (self.last, *outdated):
            (self.location / name).delete()
        for name in (*sorted(names - {self.last}), self.last):
            (staged / name).move_to(self.location / name)


def is_free(folder: Location) -> bool:
    """It is not there, or is as empty as a new disk."""
    if not folder.is_folder():
        return not folder.exists()
    return not any(_is_content(child.name) for child in folder.children())


def _is_content(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LEFT_BY_SYSTEMS


@contextmanager
def _alone_in(folder: Location) -> Iterator[None]:
    """The system ends this lock with the process, so unlocked leftovers are of one that died."""
    if not folder.is_local:
        yield
        return
    handle = os.open(folder.path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another command is writing into {folder}. Wait for it, or choose another folder."
            ) from None
        except OSError:  # NFS locks no folders
            pass
        yield
    finally:
        os.close(handle)


def followed(where: Place) -> Location:
    """With every link resolved."""
    location = Location.of(where)
    if not location.is_local:
        return location
    for path in (Path(location.path), *Path(location.path).parents):
        if path.is_symlink() and not path.exists():  # its disk may not be mounted
            raise InputError(
                f"{path} is a link to {path.readlink()}, which does not exist. Create that, or "
                "choose another place."
            )
    return replace(location, path=os.path.realpath(location.path))


def require_writable(folder: Location, what: str = "the folder") -> None:
    """Before the work whose result goes there. It leaves nothing behind, not even the folder."""
    nearest = folder
    while nearest.is_local and not os.path.lexists(nearest.path):
        nearest = nearest.parent
    probe = nearest / f".probe-{uuid.uuid4().hex}"
    try:
        probe.write_bytes(b"probe")
        probe.delete()
    except OSError as error:
        reason = error.strerror or first_line(error)
        if nearest.is_local and not Path(nearest.path).is_dir():
            reason = f"{nearest} is not a folder"
        raise InputError(
            f"Cannot write to {what} {folder}: {reason}. Choose a writable place with free space."
        ) from None


@dataclass(frozen=True)
class OwnFiles:
    """The files below a folder that bear names which only this product gives."""

    folder: Location
    pattern: str
    """Of their paths within the folder."""
    within: Collection[str] = (".",)
    """The subfolders to look in."""

    def sizes(self) -> dict[str, int]:
        found = {
            str(PurePosixPath(inner, name)): size
            for inner in self.within
            if (self.folder / inner).is_folder()
            for name, size in (self.folder / inner).file_sizes().items()
        }
        return {
            name: size
            for name, size in found.items()
            if re.fullmatch(self.pattern, name) or PARTIAL_FILE.fullmatch(PurePosixPath(name).name)
        }

    def delete(self, keep: Collection[str] = ()) -> None:
        """And the folders that this leaves empty."""
        names = [name for name in self.sizes() if name not in keep]
        for name in names:
            (self.folder / name).delete()
        for inner in sorted({up for name in names for up in PurePosixPath(name).parents})[::-1]:
            _remove_if_empty(self.folder / str(inner))


def delete_tree(folder: Location) -> None:
    """Only of a folder that is this product's as a whole. A link goes without its target."""
    if not folder.is_folder():
        return
    if folder.is_local and Path(folder.path).is_symlink():
        Path(folder.path).unlink()
    elif folder.is_local:
        shutil.rmtree(folder.path)
    else:
        folder.patiently(folder.filesystem.delete_dir)(folder.path)


def _remove_if_empty(folder: Location) -> None:
    if folder.is_local:
        with suppress(OSError):
            Path(folder.path).rmdir()
    elif "/" in folder.path and not folder.file_sizes():  # never a bucket
        delete_tree(folder)
