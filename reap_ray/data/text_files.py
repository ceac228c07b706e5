"""The text of a label file or a class list."""

from contextlib import suppress

from charset_normalizer import from_bytes

from reap_ray.common.errors import InputError
from reap_ray.common.location import Location

# Guessing among all encodings misreads short files.
_UNSTATED_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(file: Location, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, and a warning if its encoding is in doubt."""
    try:
        raw = file.read_bytes()
        if encoding:
            return raw.decode(encoding).removeprefix("\N{BYTE ORDER MARK}"), ""
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} ({error}). Correct ::encoding=.") from None
    with suppress(UnicodeDecodeError):  # the library would read some valid UTF-8 as Western text
        if b"\0" not in raw[:4]:
            return raw.decode("utf-8-sig"), ""
    match = from_bytes(raw, cp_isolation=_UNSTATED_ENCODINGS).best()
    if match is None:
        raise InputError(
            f"{name} is not UTF-8, UTF-16 or Western text. Save it as UTF-8, or name its "
            "encoding, as in PATH::encoding=gbk or PATH::encoding=cp1251."
        )
    if match.encoding.startswith("utf"):
        return str(match), ""
    example = next((line[:60] for line in str(match).splitlines() if not line.isascii()), "")
    return str(match), (
        f"{name} is not UTF-8, and was read as {match.encoding}: '{example}'. If that looks wrong, "
        "save it as UTF-8, or name its encoding with ::encoding=."
    )
