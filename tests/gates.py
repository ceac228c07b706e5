"""Holding real processes at a known step, so that a test can strike."""

import psutil

from tests.support import tiny_job, wait_until


class Gate:
    def __init__(self, folder):
        self.file = folder / "gate"

    def close(self):
        for marker in self.file.parent.glob("waiting-*"):
            marker.unlink()
        self.file.touch()

    def open(self):
        self.file.unlink()

    def waiting(self, count, driver=None):
        """The process ids of that many workers, once they stand at the gate."""

        def have_come():
            assert driver is None or driver.poll() is None, "The job ended before the gate."
            return len(list(self.file.parent.glob("waiting-*"))) >= count

        wait_until(have_come)
        return [int(marker.name.split("-")[1]) for marker in self.file.parent.glob("waiting-*")]


def gated_job(world, folder):
    """Stops before step 8 of 12, in mid-epoch and a step past its last checkpoint."""
    fill = {"fill": "tests.plugins:gated", "fill_args": {"gate": str(folder / "gate"), "at": 0.55}}
    train = {"epochs": 3, "checkpoint_steps": 3, "log_steps": 1}
    changes = {"method": fill, "train": train, "scaling.workers": 2, "eval.targets": []}
    return tiny_job(world, folder / "runs", changes)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
