"""What a classifier remembers of the images that it was made from."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.common.location import Location
from reap_ray.data.image_set import ImageSet
from reap_ray.evaluation.readouts import Features
from reap_ray.heads.blend import Part

FILE = "support.safetensors"


@dataclass(frozen=True)
class Pool:
    """Unlabelled images, in the order of their digests."""

    digests: list[str]
    values: Tensor


@dataclass(frozen=True)
class Support:
    keys: list[tuple[str, str]]
    """Each image's class and the digest of its pixels, sorted as an ImageSet is."""
    features: Features | None = None
    """On the CPU. A fine-tuned classifier keeps none."""
    pool: Pool | None = None

    @classmethod
    def of(cls, images: ImageSet) -> "Support":
        names, digests = (images.table[name].to_pylist() for name in ("class_name", "digest"))
        return cls([(name, digest.hex()) for name, digest in zip(names, digests, strict=True)])

    @cached_property
    def counts(self) -> dict[str, int]:
        return dict(Counter(name for name, _ in self.keys))

    @cached_property
    def labels(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(list(self.counts.values())))

    @cached_property
    def digests(self) -> set[str]:
        return {digest for _, digest in self.keys}

    def joined(self, more: "Support") -> "Support":
        assert self.features and more.features
        keys, values = self.keys + more.keys, [self.features.values, more.features.values]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        features = Features(torch.cat(values)[order], self.features.parts)
        return Support([keys[n] for n in order], features).with_pool(self.pool)

    def with_pool(self, pool: Pool | None) -> "Support":
        """Less the images that have a label, which would be held out in vain."""
        kept = [
            n for n, each in enumerate(pool.digests if pool else []) if each not in self.digests
        ]
        if not pool or not kept:
            return replace(self, pool=None)
        return replace(self, pool=Pool([pool.digests[n] for n in kept], pool.values[kept]))

    def write(self, folder: Location) -> None:
        tensors: dict[str, Tensor] = {}
        header: dict[str, object] = {"images": self.keys}
        if self.features:
            tensors["features"] = self.features.values
            header["parts"] = [asdict(part) for part in self.features.parts]
        if self.pool:
            tensors["pool"], header["pool"] = self.pool.values, self.pool.digests
        (folder / FILE).write_bytes(pack_tensors(tensors, header))

    @classmethod
    def read(cls, folder: Location) -> "Support | None":
        """Formats 1 and 2 have no such file, and predicting needs none."""
        if not (file := folder / FILE).exists():
            return None
        tensors, header = unpack_tensors(file.read_bytes(), file)
        parts = tuple(Part(**part) for part in header.get("parts", []))
        return cls(
            [(name, digest) for name, digest in header["images"]],
            Features(tensors["features"], parts) if parts else None,
            Pool(header["pool"], tensors["pool"]) if "pool" in header else None,
        )
