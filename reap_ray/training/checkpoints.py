"""The last two checkpoints. One counts once the index lists it with its hash."""

import errno
import hashlib
import re
from typing import Any, NamedTuple

from torch import Tensor

from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.common.errors import DamagedFileError, ReapError, check_format, first_line
from reap_ray.common.progress import log
from reap_ray.migrations.checkpoints import upgraded_checkpoint
from reap_ray.runs.folder import RunFolder
from reap_ray.training.state import TrainState

FORMAT = 2
_INDEX = "checkpoints/index"


class _Entry(NamedTuple):
    step: int
    file: str
    sha256: str | None


class Checkpoints:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._last_good: _Entry | None = None

    @property
    def last_step(self) -> int | None:
        return self._last_good.step if self._last_good else None

    def restore(self, state: TrainState, last_step: int) -> None:
        """Load the newest checkpoint that is whole and not past `last_step`, if there is one."""
        for entry in reversed([each for each in _entries(self._run) if each.step <= last_step]):
            try:
                state.restore(*self._read(entry))
                return
            except (DamagedFileError, FileNotFoundError):
                file = self._run / "checkpoints" / entry.file
                log.warning(f"{file} is damaged; going back to an earlier state. Check the disk.")

    def _read(self, entry: _Entry) -> tuple[dict[str, Tensor], dict[str, Any]]:
        file = self._run / "checkpoints" / entry.file
        data = file.read_bytes()
        checksum = hashlib.sha256(data).hexdigest()
        if entry.sha256 not in (None, checksum):
            raise DamagedFileError(file, "its checksum differs")
        tensors, header = unpack_tensors(data, file)
        check_format(header["format"], FORMAT, file)
        self._last_good = entry._replace(sha256=checksum)
        return upgraded_checkpoint(tensors, header)

    def save(self, state: TrainState) -> None:
        tensors, header = state.snapshot()
        data = pack_tensors(tensors, {"format": FORMAT, **header})
        name = f"step-{state.step:08d}.safetensors"
        entry = _Entry(state.step, name, hashlib.sha256(data).hexdigest())
        kept = [each for each in (self._last_good, entry) if each]
        folder = self._run / "checkpoints"
        try:
            (folder / name).write_bytes(data)
            _write_index(self._run, kept)
            self._run.update_status(checkpoint_step=state.step)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            fix = (
                f"Free {len(data) / 1e6:.0f} MB" if is_full else "Wait for the storage or mend it,"
            )
            raise ReapError(
                f"Cannot write a checkpoint to {folder}: {first_line(error)}. {fix} and run again; "
                f"{self.resume_point()}"
            ) from None
        self._last_good = entry
        _delete_all_but(self._run, kept)

    def resume_point(self) -> str:
        if self.last_step is None:
            return "there is no checkpoint yet."
        return f"the checkpoint of step {self.last_step} is intact."


def drop_checkpoints(run: RunFolder, *, keep_last: bool) -> None:
    """Of a run that has ended. Only more epochs would need the last one."""
    if not keep_last:
        run.checkpoint_files.delete()
    elif kept := _entries(run)[-1:]:
        _write_index(run, kept)
        _delete_all_but(run, kept)


def _entries(run: RunFolder) -> list[_Entry]:
    """Without an index, the files speak for themselves: each is written whole, with a checksum."""
    names = (file.name for file in (run / "checkpoints").children())
    matches = filter(None, (re.fullmatch(r"step-(\d+)\.safetensors", name) for name in names))
    on_disk = [_Entry(int(match[1]), match[0], None) for match in matches]
    try:
        return [_Entry(**each) for each in run.read(_INDEX)["checkpoints"]]
    except (DamagedFileError, KeyError, TypeError):
        if on_disk:
            log.info(f"{run / _INDEX}.json is missing or damaged; going by the files beside it.")
        return on_disk


def _write_index(run: RunFolder, entries: list[_Entry]) -> None:
    run.write(_INDEX, {"checkpoints": [entry._asdict() for entry in entries]})


def _delete_all_but(run: RunFolder, entries: list[_Entry]) -> None:
    run.checkpoint_files.delete(keep={"index.json", *(entry.file for entry in entries)})
