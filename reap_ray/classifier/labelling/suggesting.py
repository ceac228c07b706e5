"""`reap suggest`: which images of a pool to label next."""

from reap_ray.classifier.as_before import address_as_before
from reap_ray.classifier.classifier import Classifier
from reap_ray.classifier.labelling.covering import covering
from reap_ray.classifier.labelling.page import Card
from reap_ray.classifier.support import FILE, keys_of
from reap_ray.common.errors import InputError
from reap_ray.common.location import user_cache
from reap_ray.common.progress import log
from reap_ray.data.address import Address
from reap_ray.data.image_set import ImageSet
from reap_ray.data.opening import BadImages, Opener
from reap_ray.features.featurize import featurize_in_pieces
from reap_ray.features.featurizer import Featurizer
from reap_ray.runs.cleaning import trim_features

_LEAST_CANDIDATES, _CANDIDATES_EACH = 2048, 2


def distinct_images(path: str, classifier: Classifier | None, bad_images: BadImages) -> ImageSet:
    if classifier and classifier._support is None:
        raise InputError(
            f"This classifier has no {FILE}, which says what is labelled already. Make it again "
            "with `reap adapt`, or leave out --classifier."
        )
    pixels = classifier._pixels if classifier else None
    address = address_as_before(path, pixels) if pixels else Address.parse(path)
    return Opener(bad_images=bad_images, pixels=pixels).open_loose(address).without_copies()


def unlabelled_rows(pool: ImageSet, count: int, earlier: Classifier | None) -> list[int]:
    """A set is ordered by the digests of its pixels, so any run of these is a fair sample."""
    known = earlier._support.digests if earlier and earlier._support else set()
    if not (rows := [row for row, (_, digest) in enumerate(keys_of(pool)) if digest not in known]):
        raise InputError("The classifier already has every image of the pool. Give other images.")
    if len(rows) < count:
        log.info(f"The pool has only {len(rows)} different image(s) to label.")
    return rows


def suggest(
    pool: ImageSet, count: int, featurizer: Featurizer, cache_gb: float, earlier: Classifier | None
) -> list[int]:
    """Rows of the pool, the most useful first. An `earlier` classifier's images count as chosen."""
    # Those stay in the pool, and the size changes seldom, so that its cache serves every round.
    free, size = unlabelled_rows(pool, count, earlier), _LEAST_CANDIDATES
    while size <= free[: _CANDIDATES_EACH * count][-1]:
        size *= 2
    labelled = earlier._examples.features if earlier else None
    if earlier and len(earlier._examples.features) < sum(earlier.details["images"].values()):
        log.warning(
            "Some images of this fine-tuned classifier cannot be found, so images like them may "
            "be suggested. Put them back, or give a frozen classifier."
        )
    cache = user_cache() if cache_gb else None
    pieces = featurize_in_pieces(pool, featurizer, cache, size)
    taken = sorted(set(range(min(size, len(pool)))) - set(free))
    rows = covering(pieces, len(pool), min(count, len(free)), labelled, taken)
    if cache:
        trim_features(cache, cache_gb)
    return rows


def cards_of(pool: ImageSet, rows: list[int], classifier: Classifier | None) -> list[Card]:
    if not classifier:
        return list(map(Card, rows))
    guesses = classifier.predict(pool.all_encoded(rows))
    return [Card(row, "", *guess) for row, guess in zip(rows, guesses, strict=True)]
