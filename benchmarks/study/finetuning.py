"""The table of gains in docs/results.md.

python -m benchmarks.study.finetuning data.root=DATA [KEY=VALUE ...]

The column of the default weights has backbone.weights=google/siglip2-base-patch16-224
backbone.image_size=224 finetune.episodes=4 name=siglip.
"""

import sys
from pathlib import Path

from scipy import stats

from reap_ray.common.allocator import keep_freed_memory
from reap_ray.config.loading import load_job
from reap_ray.config.settings import Setting
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.jobs.lifecycle import run_on
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.statistics import Estimate, episode_accuracies, mean_of_estimates

_JOB = Path(__file__).with_name("finetune.yaml")


def gains(overrides: list[str]) -> dict[str, tuple[float, Estimate]]:
    """By set: the frozen accuracy, and what tuning adds on the same episodes."""
    run_on(ThisProcess(), job := load_job(_JOB, overrides))
    run, by_set, errors = RunFolder.of(job), {}, []
    accuracies = {(r.label, r.setting): episode_accuracies(run, r) for r in run.results.results}
    for label in dict.fromkeys(label for label, _ in accuracies):
        tuned = accuracies[label, Setting.FINETUNE]
        frozen = accuracies[label, Setting.FROZEN][: len(tuned)]
        gain, freedom = tuned - frozen, len(tuned) - 1
        # So few episodes need Student's t, in place of the usual 1.96.
        errors.append(Estimate(gain.mean(), stats.sem(gain)))
        by_set[label] = frozen.mean(), _interval(errors[-1], freedom)
    base = sum(frozen for frozen, _ in by_set.values()) / len(by_set)
    return by_set | {"mean": (base, _interval(mean_of_estimates(errors), len(errors) * freedom))}


def _interval(error: Estimate, freedom: int) -> Estimate:
    return Estimate(error.mean, error.ci95 * stats.t.ppf(0.975, freedom))


def main(overrides: list[str]) -> None:
    keep_freed_memory()
    for label, (frozen, gain) in gains(overrides).items():
        print(f"{label} | {frozen:.1f} | {gain:+.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
