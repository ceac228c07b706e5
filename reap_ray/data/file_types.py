"""What a file is, as a rule by its name."""

import posixpath
from contextlib import suppress

from reap_ray.data.tree import File

IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k"),
    *(".dcm", ".dicom", ".dic", ".ima"),
)
ARCHIVE_EXTENSIONS = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")
_NOTE_EXTENSIONS = (
    *(".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".html", ".log"),
    *(".xlsx", ".xmp", ".aae", ".tfw", ".prj", ".py", ".ipynb", ".sh", "readme", "license"),
)


def has_image_extension(name: str) -> bool:
    return name.lower().endswith(IMAGE_EXTENSIONS)


def is_image(file: File) -> bool:
    """Scanners name DICOM files by a number or a UID, so those are known by their preamble."""
    name = file.parts[-1]
    if has_image_extension(name) or _has_extension(name) or name.upper() == "DICOMDIR":
        return has_image_extension(name)
    with suppress(OSError):
        return file.size > 132 and file.location.read_bytes(128, 4) == b"DICM"
    return False


def _has_extension(name: str) -> bool:
    return posixpath.splitext(name)[1][1:2].isalpha()


def is_note(name: str) -> bool:
    """Text or metadata, which nobody expects to be read as a picture."""
    return name.lower().endswith(_NOTE_EXTENSIONS)


def stem_of(name: str) -> str:
    return posixpath.splitext(name)[0] if _has_extension(name) else name


def why_unread(name: str) -> str:
    """Of a file without an image extension."""
    extension = posixpath.splitext(name)[1].lower()
    if is_note(name):
        return "not an image"
    if name.lower().endswith(ARCHIVE_EXTENSIONS):
        return "an archive; unpack it"
    if not _has_extension(name):
        return "no extension; if it is an image, add one, such as .jpg or .dcm"
    return f"{extension} is not a supported image type; convert it to PNG or TIFF"
