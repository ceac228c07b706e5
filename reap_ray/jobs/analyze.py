"""The `analyze` kind: each model measured on the same images."""

from dataclasses import dataclass

import torch

from reap_ray.analysis.comparison import (
    Domain,
    Measurements,
    figures,
    measure_model,
    sample_domains,
)
from reap_ray.backbones.backbone import Backbone
from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.common.arithmetic import without_tf32
from reap_ray.common.figures import png_bytes
from reap_ray.common.guard import delete_tree
from reap_ray.common.location import Location
from reap_ray.config.schema import Job
from reap_ray.episodes.shards import Executor, Worker
from reap_ray.jobs.inputs import Inputs
from reap_ray.report.writing import write_run_report
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.results import Results


def run_analysis(job: Job, inputs: Inputs, run: RunFolder, executor: Executor) -> None:
    domains, scratch = sample_domains(inputs.sets, job), run / ".measurements"
    scratch.make_folder()
    shards = {
        name: _ModelShard(job, backbone, domains, scratch / str(number))
        for number, (name, backbone) in enumerate(inputs.backbones.items())
    }
    executor.run(list(shards.values()))
    measured = {name: shard.read() for name, shard in shards.items()}
    for name, figure in figures(measured, domains, inputs.backbone, job).items():
        (run / "figures" / f"{name}.png").write_bytes(png_bytes(figure))
    run.write("analysis", {"models": {name: each.numbers for name, each in measured.items()}})
    run.write_results(Results(results=()))
    write_run_report(run)
    delete_tree(scratch)


@dataclass(frozen=True)
class _ModelShard:
    job: Job
    backbone: Backbone
    domains: list[Domain]
    file: Location
    unit: str = "Analysing models"

    def __len__(self) -> int:
        return 1

    def run(self, worker: Worker) -> None:
        with without_tf32(device := torch.device(worker.device)):
            found = measure_model(self.backbone, self.domains, self.job, device)
        tensors = {f"pictures/{n}": each for n, each in enumerate(found.pictures)}
        tensors |= {f"maps/{n}": each for n, each in enumerate(found.maps)}
        self.file.write_bytes(pack_tensors(tensors, found.numbers))

    def read(self) -> Measurements:
        tensors, numbers = unpack_tensors(self.file.read_bytes(), self.file)
        pictures, maps = (
            [tensors[f"{kind}/{n}"] for n in range(len(self.domains))]
            for kind in ("pictures", "maps")
        )
        return Measurements(numbers, pictures, maps)
