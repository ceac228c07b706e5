"""How fast saved classifiers label the same images, on one of the job's workers."""

import time
from dataclasses import dataclass
from itertools import cycle, islice

import torch

from reap_ray.classifier.classifier import Classifier
from reap_ray.common.location import Location
from reap_ray.data.image_set import ImageSet
from reap_ray.episodes.shards import Executor, Worker
from reap_ray.runs.results import Speeds

_COUNTS = (2, 8, 32, 256)
_ENOUGH_SECONDS = 1.0


@dataclass(frozen=True)
class _Timing:
    teacher: Location
    student: Location
    images: ImageSet
    precision: str
    result: Location
    unit = "Timing the teacher and the student"

    def __len__(self) -> int:
        return 1

    def run(self, worker: Worker) -> None:
        on_gpu = worker.device == "cuda"
        speeds = Speeds(
            teacher=self._rate(self.teacher, worker),
            student=self._rate(self.student, worker),
            measured_on=torch.cuda.get_device_name()
            if on_gpu
            else f"{torch.get_num_threads()} CPU thread(s)",
        )
        self.result.write_json(speeds.stored())

    def _rate(self, folder: Location, worker: Worker) -> float:
        """From the files' bytes to the answers, after a first batch to warm up."""
        classifier = Classifier.load(folder, device=worker.device, precision=self.precision)
        files = list(self.images.all_encoded(range(len(self.images))))
        for count in _COUNTS:
            started = time.perf_counter()
            list(classifier.readings(islice(cycle(files), count), bytes, worker.decode_threads))
            seconds = time.perf_counter() - started
            if seconds > _ENOUGH_SECONDS and count > _COUNTS[0]:
                break
        return count / seconds


def time_both(
    teacher: Location, student: Location, images: ImageSet, precision: str, executor: Executor
) -> Speeds:
    result = student.parent / ".speeds.json"
    executor.run(
        [_Timing(teacher, student, images.taken(range(len(images))[:8]), precision, result)]
    )
    speeds = Speeds.model_validate(result.read_json())
    result.delete()
    return speeds
