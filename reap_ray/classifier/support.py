"""What a classifier remembers of the images that it was made from."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import scipy  # its parts load on first use, and most jobs use none
import torch
from torch import Tensor

from reap_ray.backbones.tensor_files import pack_tensors, unpack_tensors
from reap_ray.classifier.originals import Original, Originals
from reap_ray.common.errors import DamagedFileError
from reap_ray.common.location import Location
from reap_ray.data.image_set import ImageSet
from reap_ray.features.parts import Features, Part
from reap_ray.migrations.classifiers import upgraded_support

FILE = "support.safetensors"


def keys_of(images: ImageSet) -> list[tuple[str, str]]:
    names, digests = (images.table[name].to_pylist() for name in ("class_name", "digest"))
    return [(name, digest.hex()) for name, digest in zip(names, digests, strict=True)]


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
    ties: dict[str, list[str]] = field(default_factory=dict)
    """From an image's digest to its group by `::group=`, and the digest of a near copy."""
    folders: dict[str, list[str]] = field(default_factory=dict)
    """From an image's digest to the subfolders of its class that it lay in."""
    outlines: dict[str, Tensor] = field(default_factory=dict)
    """By digest, to know the near copies among images that are added later."""
    imageless: list[str] = field(default_factory=list)
    """The classes that have only a name."""
    names: dict[tuple[str, ...], Tensor] = field(default_factory=dict)
    """From a class's texts to their embedding, so that `--add-to` reads only new ones."""
    originals: Originals = field(default_factory=Originals)

    @cached_property
    def counts(self) -> dict[str, int]:
        """Of every class, in the order of its label."""
        found = Counter(name for name, _ in self.keys)
        return {name: found[name] for name in sorted({*found, *self.imageless})}

    @cached_property
    def labels(self) -> Tensor:
        return torch.repeat_interleave(torch.tensor(list(self.counts.values())))

    @cached_property
    def digests(self) -> set[str]:
        return {digest for _, digest in self.keys}

    @cached_property
    def groups(self) -> Tensor:
        """[images]: the position of the first image that shows the same thing as each."""
        linked, first = scipy.cluster.hierarchy.DisjointSet(self.digests), dict[str, int]()
        # Folders that hold every image only wrap them.
        levels = zip(*(self.folders.get(digest, []) for digest in self.digests), strict=False)
        depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        for digest in self.digests:
            folder = self.folders.get(digest, [])[depth : depth + 1]
            for tie in (*self.ties.get(digest, ()), *(f"folder {name}" for name in folder)):
                linked.add(tie)
                linked.merge(digest, tie)
        return torch.tensor([first.setdefault(linked[d], n) for n, (_, d) in enumerate(self.keys)])

    def first_copy(self, digest: str) -> str:
        """The digest that stands for an image and its near copies within its class."""
        return min([digest, *(tie for tie in self.ties.get(digest, ()) if tie in self.digests)])

    def with_features_from(self, *sources: "Support") -> "Support":
        rows: dict[str, Tensor] = {}
        for source in (each for each in sources if each.keys):
            assert source.features
            rows |= zip((digest for _, digest in source.keys), source.features.values, strict=True)
            parts = source.features.parts
        values = torch.stack([rows[digest] for _, digest in self.keys])
        return replace(self, features=Features(values, parts))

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
        header: dict[str, object] = {
            "images": self.keys,
            "ties": self.ties,
            "folders": self.folders,
            "imageless": self.imageless,
            "names": list(self.names),
            "originals": self.originals.places,
        }
        if self.names:
            tensors["names"] = torch.stack(list(self.names.values()))
        if self.features:
            tensors["features"] = self.features.values
            header["parts"] = [asdict(part) for part in self.features.parts]
        if self.pool:
            tensors["pool"], header["pool"] = self.pool.values, self.pool.digests
        if self.outlines:
            tensors["outlines"] = torch.stack(list(self.outlines.values()))
            header["outlines"] = list(self.outlines)
        (folder / FILE).write_bytes(pack_tensors(tensors, header))

    @classmethod
    def read(cls, folder: Location) -> "Support | None":
        """None without its file, which predicting does not need."""
        if not (file := folder / FILE).exists():
            return None
        tensors, header = unpack_tensors(file.read_bytes(), file)
        if "images" not in header:
            raise DamagedFileError(file, "it lists no images")
        header = upgraded_support(header)
        parts = tuple(Part(**part) for part in header.get("parts", []))
        return cls(
            [(name, digest) for name, digest in header["images"]],
            Features(tensors["features"], parts) if parts else None,
            Pool(header["pool"], tensors["pool"]) if "pool" in header else None,
            header["ties"],
            header["folders"],
            dict(zip(header.get("outlines", ()), tensors.get("outlines", ()), strict=True)),
            header["imageless"],
            dict(zip(map(tuple, header["names"]), tensors.get("names", ()), strict=True)),
            Originals({digest: Original(*place) for digest, place in header["originals"].items()}),
        )
