"""Writes job-keys.md from the schema: python docs/make_job_keys.py"""

import json
from pathlib import Path

from reap_ray.config.loading import FIELDS

rows = [
    f"| `{key}` | `{json.dumps(field.default)}` | {field.description} |"
    for key, field in FIELDS.items()
]
head = [
    "# Job keys",
    "",
    "Every kind of job accepts every key. `make_job_keys.py` writes this page from the schema.",
    "",
    "| Key | Default | Meaning |",
    "|---|---|---|",
]
Path(__file__).with_name("job-keys.md").write_text("\n".join([*head, *rows, ""]), encoding="utf-8")
