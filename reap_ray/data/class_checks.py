"""Labels that may be no class of their own: by their names, or by their images."""

import re
import unicodedata
from collections import Counter, defaultdict

from reap_ray.common.errors import InputError, name_some
from reap_ray.common.progress import log
from reap_ray.data.address import Address
from reap_ray.data.class_names import as_number, class_key, usual_spellings
from reap_ray.data.image_set import ImageSet, Skipped
from reap_ray.data.layouts.listing import Listing
from reap_ray.data.layouts.names import is_number, means_no_label
from reap_ray.data.layouts.questions import Question, tally

_DECORATION = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>|&nbsp;|\t.*")


def settle_classes(listing: Listing, address: Address) -> None:
    """Spellings that differ in case or spacing are joined. Any closer call is asked."""
    records = [record for record in listing.records if not address.ignores(record.class_name)]
    counts = Counter(record.class_name for record in records if record.class_name)
    doubted = {name: count for name, count in counts.items() if not address.keeps(name)}
    if address.unlabelled and not any(map(address.is_unlabelled, counts)):
        raise InputError(f"::unlabelled={address.unlabelled} is none of {name_some(counts)}.")
    are_typed = listing.layout != "folders"  # a folder's name is no slip in one row
    known = set(counts)
    faults = {name: why for name in doubted if are_typed and (why := _fault(name, known))}
    usual = usual_spellings({name: doubted[name] for name in doubted if name not in faults})
    if are_typed:
        _ask_about_labels(counts, sorted(usual), address)
        _ask_about_lookalikes({name: counts[name] for name in usual.values()}, address)
    if merged := [f"{name!r} as {spelt!r}" for name, spelt in usual.items() if name != spelt]:
        log.info(f"Counting the class {name_some(merged)}")
    usual |= dict.fromkeys(filter(address.is_unlabelled, counts), "")
    listing.skipped += [
        Skipped(r.name, faults[r.class_name], True) for r in records if r.class_name in faults
    ]
    listing.records = [
        record._replace(class_name=usual.get(record.class_name, record.class_name))
        for record in records
        if record.class_name not in faults
    ]


def _parts(label: str, separators: str) -> list[str]:
    parts = (part.strip(" '\"") for part in re.split(f"[{separators}]", label.strip("[]{}")))
    return [part for part in parts if part]


def _fault(label: str, known: set[str]) -> str | None:
    if "\n" in label or "\r" in label:
        return "its label runs over several lines; look for an unclosed quote"
    listed, commas = _parts(label, "|;"), _parts(label, ",")
    # A comma also occurs within names, such as `tench, Tinca tinca`.
    is_list = len(commas) > 1 and (label.startswith("[") or known.issuperset(commas))
    is_list |= len(commas) > 3 and all(map(is_number, commas))  # a box
    if is_list or (len(listed) > 1 and not known.isdisjoint(listed)):
        return f"several labels ({label}); if that is one class, name it in ::keep="
    return None


def _ask_about_labels(counts: Counter[str], doubted: list[str], address: Address) -> None:
    def may_be_several(label: str) -> bool:
        words, commas = _parts(label, " /+&"), _parts(label, ",")
        is_list = len(commas) > 1 and not counts.keys().isdisjoint(commas)
        return is_list or "|" in label or (len(words) > 1 and counts.keys() >= set(words))

    for test, doubt in ((means_no_label, "no label"), (may_be_several, "several labels")):
        if odd := [label for label in doubted if address.is_wanted(label) and test(label)]:
            without = (label * (label not in odd) for label in counts.elements())
            raise Question(
                f"The label {name_some(map(repr, odd))} may mean {doubt}.",
                {
                    address.adding("unlabelled", odd): tally(without),
                    address.adding("keep", odd): tally(counts.elements()),
                },
            )


def _ask_about_lookalikes(counts: dict[str, int], address: Address) -> None:
    alike = defaultdict(list)
    for name in sorted(filter(address.is_wanted, counts), key=lambda name: -counts[name]):
        alike[_plain_name(name)].append(name)
    if sets := [spellings for spellings in alike.values() if len(spellings) > 1]:
        shown = (" and ".join(f"{name!r} ({counts[name]})" for name in each) for each in sets)
        rarer = [name for spellings in sets for name in spellings[1:]]
        raise Question(
            f"These classes differ only in formatting: {name_some(shown, 5, '; ')}. If they are "
            "one, spell them alike.",
            {address.adding("keep", rarer): "keeps them apart"},
        )


def _plain_name(name: str) -> str:
    bare = unicodedata.normalize("NFKC", _DECORATION.sub("", name)).rstrip(".")
    bare = re.sub(r"^([*`'\"]+)(.+?)\1$", r"\2", bare)
    return class_key(as_number(bare))


def copied_classes(images: ImageSet) -> list[str]:
    first_class: dict[bytes, str] = {}
    shared: Counter[tuple[str, str]] = Counter()
    columns = (images.table[name].to_pylist() for name in ("digest", "class_name"))
    for digest, name in zip(*columns, strict=True):
        if name and (first := first_class.setdefault(digest, name)) != name:
            shared[first, name] += 1
    pairs = [
        " and ".join(pair)
        for pair, count in shared.items()
        if count > min(images.counts[name] for name in pair) / 2
    ]
    if not pairs:
        return []
    return [
        f"These classes hold mostly the same images: {name_some(pairs, 3, '; ')}. If one is a "
        "copy, remove it, or keep only the others with ::classes=."
    ]
