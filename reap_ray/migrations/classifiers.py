"""Classifiers of earlier releases."""

from typing import Any

from reap_ray.common.keys import content_key

_FIRST_WITH_CHECKSUM = 4


def upgraded_description(content: dict[str, Any]) -> dict[str, Any]:
    """classifier.json had no checksum, but it names its classes twice."""
    if "checksum" in content or content["format"] >= _FIRST_WITH_CHECKSUM:
        return content
    is_whole = content["classes"] == list(content["details"]["images"])
    return content | {"checksum": content_key(content) if is_whole else ""}


def upgraded_details(details: dict[str, Any]) -> dict[str, Any]:
    """Whatever the format, since an old classifier may have been saved again as it was."""
    implied = {
        "head_args": {},
        "readout": "cls",
        "views": "centre",
        "precision": "float32",
        "part_weights": None,
        "names": None,
        "groups": details["images"],
        "unlabelled": 0,
        "calibrated": False,
    }
    return details | {key: value for key, value in implied.items() if key not in details}


def upgraded_head(tensors: dict[str, Any]) -> dict[str, Any]:
    return {"temperature": 1.0} | tensors


def upgraded_support(header: dict[str, Any]) -> dict[str, Any]:
    return {"ties": {}, "folders": {}, "imageless": [], "names": [], "originals": {}} | header
