"""format4/ is a classifier from before class names, with what its release predicted.

Never regenerate it.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from reap_ray import Classifier, InputError, adapt
from tests.support import picture, write_classes

STORED = Path(__file__).parent / "format4"


def test_it_predicts_as_before_and_grows_without_names(tmp_path):
    found = Classifier.load(STORED).probabilities(
        picture(c, 50 + n) for c in (3, 4) for n in range(3)
    )
    assert found == pytest.approx(
        np.array(json.loads((STORED / "expected.json").read_text())), abs=1e-3
    )
    details = adapt(write_classes(tmp_path, [5], 1), add_to=STORED).details
    assert details["images"] == {"class03": 2, "class04": 2, "class05": 1} and not details["names"]
    with pytest.raises(InputError, match="need a classifier that reads class names"):
        adapt(classes=["fox"], add_to=STORED)
