"""The batch script's own logic. Small scripts stand in for Slurm and for the nodes."""

import os
import stat
from pathlib import Path

from cluster.local.services import Service
from tests.support import ROOT, wait_until, write

STAND_INS = {
    "scontrol": "echo first",
    "srun": 'printf %s "$RAY_AUTH_TOKEN" >~/nodes-token; while kill -0 $PPID; do sleep 0.1; done',
    "ray": "true",
    "python": '[ "$1" != -c ] || echo made-up-token',
}


def test_a_held_cluster_leaves_its_token_to_its_owner_alone(tmp_path):
    for name, script in STAND_INS.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "first", "SLURM_CPUS_PER_TASK": "1"}
    path = f"PATH={tmp_path / 'bin'}{os.pathsep}{os.defpath}"
    command = ["env", path, "bash", ROOT / "cluster/slurm.sbatch"]
    with Service(command, slurm | {"HOME": str(tmp_path), "PATH": os.defpath}) as batch:
        batch.wait_for(".token")
        announcement = batch.output().strip()
        file = Path(announcement.partition("token is in ")[2])
        nodes_token = tmp_path / "nodes-token"
        wait_until(lambda: nodes_token.exists() and nodes_token.read_text())
        assert file.read_text() == nodes_token.read_text() not in announcement
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        batch.terminate()
        batch.wait()
    assert not file.exists()
