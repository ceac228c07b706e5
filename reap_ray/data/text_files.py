"""The text of a label file."""

from typing import NamedTuple

from charset_normalizer import from_bytes

from reap_ray.common.errors import InputError

# Guessing among all encodings misreads short files.
_UNSTATED_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class UnknownEncodingError(InputError):
    pass


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode_text(raw: bytes, name: str, encoding: str | None) -> Decoded:
    if encoding:
        try:
            return Decoded(raw.decode(encoding).removeprefix("\N{BYTE ORDER MARK}"), encoding)
        except UnicodeError as error:
            raise InputError(f"{name} is not {encoding} ({error}). Correct ::encoding=.") from None
    match = from_bytes(raw, cp_isolation=_UNSTATED_ENCODINGS).best()
    if match is None:
        raise UnknownEncodingError(
            f"{name} is not UTF-8, UTF-16 or Western text. Save it as UTF-8, or name its "
            "encoding, as in PATH::encoding=gbk or PATH::encoding=cp1251."
        )
    return Decoded(str(match), match.encoding)
