"""What can be known about a job's target stage before it starts."""

import torch

from reap_ray.backbones.backbone import Backbone
from reap_ray.config.schema import Job
from reap_ray.features.parts import Features
from reap_ray.finetune.weights import check_tunable
from reap_ray.heads.fit import Evidence, query_scores
from reap_ray.heads.prototypes import NearestMean
from reap_ray.heads.registry import HEADS, load_head


def check_head(job: Job) -> None:
    """Load the head and validate its arguments."""
    load_head(job.eval)


def check_target_stage(job: Job, backbone: Backbone) -> list[str]:
    """Refuses what cannot work with this backbone, and returns warnings."""
    if job.tunes:
        check_tunable(job, backbone.architecture)
    head, settings = load_head(job.eval), job.eval.settings
    transductive = any(setting.transductive for setting in settings)
    if head.needs_unlabelled and not transductive:
        return [
            f"{job.eval.head} is only the nearest class mean unless it sees the other queries. "
            "Add frozen-transductive to eval.settings."
        ]
    if (
        transductive
        and job.eval.refine_rounds
        and job.eval.head in HEADS
        and not isinstance(head, NearestMean)
    ):
        return [f"eval.refine_rounds has no effect on {job.eval.head}, which has its own rule."]
    if transductive and job.eval.head == "euclidean" and job.eval.refine_rounds == 0:
        return ["Centring does not move Euclidean distances. Set eval.refine_rounds=auto."]
    return []


@torch.no_grad()
def try_head(job: Job, backbone: Backbone) -> None:
    """On two episodes of random features, in each way that the job will call it."""
    ways, shots, generator = min(job.eval.ways, 20), min(job.eval.shots), torch.Generator()
    support, query = (
        torch.randn(2, ways * count, backbone.architecture.width, generator=generator)
        for count in (shots, job.eval.queries)
    )
    labels = torch.arange(ways).repeat_interleave(shots)
    evidence = Evidence(support=Features.whole(support), labels=labels, ways=ways)
    for transductive in {setting.transductive for setting in job.eval.settings}:
        query_scores(evidence, query, load_head(job.eval), transductive)
