"""`adapt` as a scikit-learn estimator."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from reap_ray.classifier.building.adaptation import Adaptation, names_of_weights
from reap_ray.classifier.embedding import features_in_order
from reap_ray.common.errors import InputError, name_some
from reap_ray.data.class_names import usual_spellings
from reap_ray.data.image_set import ImageSet
from reap_ray.data.memory.arrays import BAND_COUNTS
from reap_ray.data.memory.columns import as_label
from reap_ray.data.memory.items import Images, each_image
from reap_ray.features.recent import featurize_once


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn estimator over paths, Pillow images or arrays, which embeds each image once.

    `weights` and `settings` are those of `adapt`. Once fitted, `classifier_` is a Classifier.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.weights = weights
        self.settings = settings

    def fit(self, X: Images, y: Any, groups: Any = None) -> Self:
        """`groups` say which images show the same thing, for its calibration and its estimate."""
        labels = list(map(as_label, y := column_or_1d(y)))
        if not all(labels):
            raise InputError("Some labels are missing. Leave those images out.")
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        names = list(map(as_label, self.classes_))
        if len(set(usual_spellings(dict.fromkeys(names, 1)).values())) < len(names):
            raise InputError(
                f"Some of the classes {name_some(names)} differ only in case or spacing. If they "
                "are one, spell them alike, or else rename one."
            )
        self.classifier_ = (
            Adaptation(
                support=_listed(X),
                labels=labels,
                groups=groups,
                classes=names,
                weights=names_of_weights(self.weights),
                settings=[*(self.settings or {}).items(), ("data.bad_images", "stop")],
                features_of=featurize_once,
            )
            .run()
            .classifier
        )
        self._columns = list(map(self.classifier_.classes.index, names))
        return self

    def predict_proba(self, X: Images) -> np.ndarray:
        check_is_fitted(self)
        model = self.classifier_._model
        features = features_in_order(_listed(X), model.featurizer, self.classifier_._pixels).values
        shares = model.probabilities(features.to(model.featurizer.encoder.device)).cpu().double()
        return (shares / shares.sum(dim=1, keepdim=True)).numpy()[:, self._columns]

    def predict(self, X: Images) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


def _listed(X: Images) -> Images:
    """A fold of three grey images is not one colour image."""
    if getattr(X, "ndim", 0) == 3 and X.shape[2] not in BAND_COUNTS:
        return list(X)
    return X if isinstance(X, ImageSet) else list(each_image(X))
