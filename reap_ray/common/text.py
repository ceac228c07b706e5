"""Keep secrets out of text, and users' text out of trouble."""

import csv
import io
import re
from collections.abc import Iterable

_USER_INFO = re.compile(r"(\b[a-zA-Z][\w+.-]{0,30}://)(?:[^\s/:@]*:[^\s]*|[^\s/@]+)@")
_SECRET_OPTION = re.compile(
    r"([?&;][\w.-]*(?:secret|token|password|passwd|pwd|key|sig|signature|credential)[\w.-]*=)"
    r"[^\s&;'\"]+",
    re.IGNORECASE,
)
_FORMULA = re.compile(r"'*([\t\r]|\s*[-=+@])")


def redact(text: str) -> str:
    """Hide the credentials of every URI in `text`."""
    return _SECRET_OPTION.sub(r"\1***", _USER_INFO.sub(r"\1***@", text))


def csv_line(cells: Iterable[object]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    line = io.StringIO()
    guarded = (f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in cells)
    csv.writer(line).writerow(guarded)  # its own line ending makes it quote both \r and \n
    return line.getvalue().removesuffix("\r\n") + "\n"


def unguarded(cell: str) -> str:
    """Without the apostrophe that `csv_line` adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def slug(text: str, limit: int = 80) -> str:
    """`text` in characters that are safe in a file name and in an MLflow key."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text)[-limit:].strip("._") or "_"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24:02d}h"
    return f"{hours}h{minutes:02d}m" if hours else f"{minutes}m{seconds:02d}s"


def byte_size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
