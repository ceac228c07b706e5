"""The last two checkpoints. One counts only once the index lists it with its hash."""

import hashlib
from typing import Any

from reap_ray.backbones.backbone import pack_tensors, unpack_tensors
from reap_ray.common.errors import ReapError, check_format, first_line
from reap_ray.common.progress import log
from reap_ray.runs.folder import RunFolder
from reap_ray.training.migration import from_format_1
from reap_ray.training.state import TrainState

FORMAT = 2


class Checkpoints:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._last_good: dict[str, Any] | None = None

    @property
    def last_step(self) -> int | None:
        return self._last_good["step"] if self._last_good else None

    def restore(self, state: TrainState) -> None:
        """Load the newest checkpoint that is whole, if there is one."""
        for entry in reversed(self._run.read("checkpoints/index").get("checkpoints", [])):
            file = self._run / "checkpoints" / entry["file"]
            data = file.read_bytes() if file.exists() else b""
            if hashlib.sha256(data).hexdigest() == entry["sha256"]:
                tensors, header = unpack_tensors(data, file)
                check_format(header["format"], FORMAT, file)
                if header["format"] == 1:
                    tensors, header = from_format_1(tensors, header)
                state.restore(tensors, header)
                self._last_good = entry
                return
            log.warning(f"{file} is damaged; going back to an earlier state.")

    def save(self, state: TrainState) -> None:
        tensors, header = state.snapshot()
        data = pack_tensors(tensors, {"format": FORMAT, **header})
        name = f"step-{state.step:08d}.safetensors"
        entry = {"step": state.step, "file": name, "sha256": hashlib.sha256(data).hexdigest()}
        kept = [each for each in (self._last_good, entry) if each]
        folder = self._run / "checkpoints"
        try:
            (folder / name).write_bytes(data)
            self._run.write("checkpoints/index", {"checkpoints": kept})
            self._run.update_status(checkpoint_step=state.step)
        except OSError as error:
            raise ReapError(
                f"Cannot write a checkpoint to {folder}: {first_line(error)}. Free "
                f"{len(data) / 1e6:.0f} MB and run again; {self.resume_point()}"
            ) from None
        self._last_good = entry
        wanted = {"index.json", *(each["file"] for each in kept)}
        for file in folder.children(hidden=True):  # older ones, and parts left by a kill
            if file.name not in wanted:
                file.delete()

    def resume_point(self) -> str:
        if self.last_step is None:
            return "there is no checkpoint yet."
        return f"the checkpoint of step {self.last_step} is intact."
