"""Ways to train on the source. A new one is a `Method` in its own file, and a line here."""

from functools import cache

from reap_ray.backbones.backbone import Backbone
from reap_ray.common.errors import InputError
from reap_ray.common.progress import log
from reap_ray.config.plugins import import_plugin
from reap_ray.config.schema import Job
from reap_ray.methods.base import Method

METHODS = {
    "reap": "reap_ray.methods.reap.reap_method:Reap",
    "supervised": "reap_ray.methods.supervised:Supervised",
    "attn-temp": "reap_ray.methods.attn_temp:AttnTemp",
    "cd-cls": "reap_ray.methods.cd_cls:CdCls",
    "pmf": "reap_ray.methods.pmf:Pmf",
    "style-adv": "reap_ray.methods.style_adv:StyleAdv",
    "distil": "reap_ray.methods.distil:Distil",
}
# The fine-tuned settings read `noise_std`, whatever the method.
_KEYS_OF_EVERY_METHOD = {"name", "args", "noise_std"}


def method_class(job: Job) -> type[Method]:
    name = job.method.name
    found = import_plugin("method.name", METHODS.get(name, name), METHODS)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"method.name={name} must name a subclass of reap_ray.Method.")
    return found


def check_method(job: Job) -> None:
    """Load the job's method and its plugins, and validate their arguments."""
    kind = method_class(job)
    if job.trains and kind.has_teacher != job.distils:
        raise InputError(
            f"method.name={job.method.name} needs a teacher. Run the `distil` job."
            if kind.has_teacher
            else f"method.name={job.method.name} cannot learn from a teacher. Set it to distil."
        )
    kind.check(job)
    changed = job.method.model_dump(exclude_defaults=True, exclude=_KEYS_OF_EVERY_METHOD)
    if changed and not kind.reads_reap_keys:
        _warn_of_ignored_keys(job.method.name, tuple(changed))


def check_backbone(job: Job, backbone: Backbone) -> None:
    """Refuse a backbone that the job's method cannot train."""
    method_class(job).check_backbone(job, backbone)


@cache  # a sweep checks each of its trials
def _warn_of_ignored_keys(name: str, keys: tuple[str, ...]) -> None:
    listed = ", ".join(f"method.{key}" for key in keys)
    log.warning(f"Only method.name=reap reads {listed}. The settings of {name} are method.args.")
