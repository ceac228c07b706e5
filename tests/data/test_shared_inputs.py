"""The inputs that ../shared/inputs builds, each with its right reading or refusal."""

import json
import subprocess
import sys

import numpy as np
import pytest

from reap_ray import InputError, open_images
from tests.support import SHARED

pytestmark = pytest.mark.skipif(not (SHARED / "inputs").is_dir(), reason="no shared inputs")


def holds(case, path, warnings_count):
    def says(text):
        return "message" in case and all(w in text.replace(path, "") for w in case["message"])

    try:
        images = open_images(path)
    except InputError as error:
        return says(str(error))
    pixels = [np.asarray(image) for image in images.images(range(len(images)))]
    contrast = min(np.ptp(np.percentile(each, [1, 99])) for each in pixels)
    labels = {row["name"]: row["class_name"] for row in images.table.to_pylist()}
    return (warnings_count and says(" ".join(images.warnings))) or (
        images.counts == case.get("classes")
        and labels == case.get("labels", labels)
        and contrast >= case.get("min_contrast", 0)
        and (not case.get("colour") or all(np.ptp(each, axis=2).any() for each in pixels))
    )


@pytest.mark.parametrize("script", ["make_cases.py", "more_cases.py"])
def test_each_set_is_read_right_or_refused(tmp_path, script):
    subprocess.run([sys.executable, "-B", SHARED / "inputs" / script, tmp_path], check=True)
    cases = json.loads((tmp_path / "cases.json").read_text())
    sets = [case for case in cases if case["command"] != "predict" and "args" not in case]
    is_lenient = script == "make_cases.py"
    wrong = [c["name"] for c in sets if not holds(c, f"{tmp_path}/{c['path']}", is_lenient)]
    assert len(sets) > 20 and not wrong
