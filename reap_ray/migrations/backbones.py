"""Backbones of format 1, which were all plain ViTs and named no family."""

from typing import Any

_FIRST_FAMILY = "vit"


def upgraded_architecture(stored: dict[str, Any]) -> dict[str, Any]:
    return {"family": _FIRST_FAMILY, **stored}


def as_fingerprinted(stored: dict[str, Any]) -> dict[str, Any]:
    """Runs record their weights' fingerprint, so a plain ViT's must go on without its family."""
    return {
        key: value for key, value in stored.items() if (key, value) != ("family", _FIRST_FAMILY)
    }
