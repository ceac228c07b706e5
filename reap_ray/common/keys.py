"""Content keys for caches, and seeds derived from names."""

import hashlib
import json


def content_key(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    """A 60-bit seed that is the same on every machine."""
    return int(content_key(*parts)[:15], 16)
