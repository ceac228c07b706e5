import multiprocessing
import subprocess
import sys

import psutil
import pytest

from reap_ray.data.loading.decoders import load_in_processes
from reap_ray.runtime.train.worker import _LOST_PROCESS
from tests.support import ROOT, wait_until


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_decoding_processes_end_with_a_killed_worker():
    script = """
import time
from reap_ray.data.loading.decoders import load_in_processes
loaded = load_in_processes(abs, range(99), 2, False)
print(next(loaded), next(loaded), flush=True)
time.sleep(600)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=ROOT
    ) as worker:
        assert worker.stdout.readline() == b"0 1\n"
        family = psutil.Process(worker.pid).children(recursive=True)
        worker.kill()
    assert len(family) > 2
    wait_until(lambda: all(map(has_ended, family)), 60)


def test_a_killed_decoding_process_counts_as_a_lost_one():
    before = set(multiprocessing.active_children())
    loaded = load_in_processes(abs, range(99), 1, False)
    assert next(loaded) == 0
    (decoder,) = set(multiprocessing.active_children()) - before
    decoder.kill()
    with pytest.raises(RuntimeError, match=_LOST_PROCESS):
        list(loaded)
