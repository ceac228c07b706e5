import pytest

from reap_ray import InputError
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.runtime.resources import Capacity, Node, gpus_wanted, plan_resources

LAPTOP, GPUS = Capacity([Node(2, 0)]), Capacity([Node(0, 0), Node(32, 4), Node(32, 4)])
AUTOSCALING = Capacity([Node(0, 0)], is_managed=True)


def plan(capacity, trials=1, kind="source", **scaling):
    return plan_resources(with_values(Job(), {"kind": kind, "scaling": scaling}), capacity, trials)


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (plan(LAPTOP), (1, {"CPU": 2}, 2)),
        (plan(LAPTOP, workers=2), (2, {"CPU": 1}, 2)),
        (plan(LAPTOP, trials=4, workers=1), (1, {"CPU": 1}, 1)),
        (plan(LAPTOP, trials=4), (1, {"CPU": 1}, 1)),
        (plan(GPUS), (4, {"CPU": 8, "GPU": 1}, 8)),
        (plan(GPUS, workers=8), (8, {"CPU": 8, "GPU": 1}, 8)),
        (plan(GPUS, gpus_per_worker=0.25), (4, {"CPU": 8, "GPU": 1}, 32)),
        (plan(GPUS, workers=1, gpus_per_worker=0.5), (1, {"CPU": 8, "GPU": 1}, 2)),
        (plan(AUTOSCALING, device="cuda", workers=8), (8, {"CPU": 1, "GPU": 1}, 8)),
    ],
)
def test_plans(made, expected):
    assert (made.workers, made.worker, made.actors) == expected


def test_auto_gives_no_gpu_less_than_a_useful_share_and_says_why():
    assert "4 of 8 GPUs, since one with under 32 images" in plan(GPUS).describe(trains=True)
    large = plan_resources(with_values(Job(), {"train.batch_size": 512}), GPUS)
    assert (large.workers, large.reason) == (8, "")


@pytest.mark.parametrize(
    ("changes", "trials", "gpus"),
    [
        ({}, 1, 4),
        ({"train.batch_size": 1024}, 1, 8),
        ({"scaling.workers": 1}, 5, 5),
        ({"scaling": {"workers": 1, "max_gpus": 16}, "eval.settings": "finetune"}, 5, 16),
        ({"kind": "evaluate"}, 1, 1),
        ({"kind": "evaluate", "eval.settings": "finetune"}, 1, 8),
    ],
)
def test_scaling_from_zero_asks_for_what_the_job_can_use(changes, trials, gpus):
    assert gpus_wanted(with_values(Job(), changes), trials) == gpus


@pytest.mark.parametrize("method", ["pmf", "style-adv"])
def test_no_worker_is_planned_without_an_episode_of_its_own(method):
    job = with_values(Job(), {"method.name": method})
    assert "1 of 8 GPUs, since a step has only 1 episode" in plan_resources(job, GPUS).reason
    larger = with_values(job, {"train.batch_size": 300})
    assert plan_resources(larger, GPUS).workers == 3
    assert plan_resources(larger, Capacity([Node(2, 0)] * 4)).workers == 3
    with pytest.raises(InputError, match=r"4 workers cannot share.*3 part"):
        plan_resources(with_values(larger, {"scaling.workers": 4}), GPUS)


def test_a_trials_episodes_take_every_gpu():
    own = plan(GPUS, trials=5, workers=1)
    assert (own.actors, own.filling(GPUS).actors) == (1, 8)


def test_episode_actors_share_gpus():
    made = plan(GPUS, kind="evaluate", workers=16, gpus_per_worker=0.5)
    assert (made.actors, made.actor) == (16, {"CPU": 4, "GPU": 0.5})


@pytest.mark.parametrize(
    ("capacity", "scaling", "message"),
    [
        (LAPTOP, {"device": "cuda"}, "needs 1 GPU.*has 0 GPU.*scaling.device=cpu"),
        (GPUS, {"workers": 9}, "needs 9 GPU.*has 8 GPU"),
        (LAPTOP, {"workers": 3}, "3 CPU.*2 CPU"),
        (AUTOSCALING, {"device": "cuda", "autoscaling": False}, "has 0 GPU"),
    ],
)
def test_more_than_the_cluster_can_have_is_refused(capacity, scaling, message):
    with pytest.raises(InputError, match=message):
        plan(capacity, **scaling)
