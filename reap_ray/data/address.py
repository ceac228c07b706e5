"""A data path with its options: `PATH::split=train::classes=mini-base`."""

from dataclasses import dataclass
from pathlib import Path

from reap_ray.common.errors import InputError, did_you_mean
from reap_ray.common.location import Location, is_uri
from reap_ray.common.text import redact
from reap_ray.data.mini_imagenet import CLASS_LISTS

_OPTIONS = ("layout", "split", "classes", "images")


@dataclass(frozen=True)
class Address:
    path: str
    layout: str | None = None
    split: str | None = None
    classes: str | None = None
    images: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        path, *pairs = text.split("::")
        options = {}
        for pair in pairs:
            key, _, value = pair.partition("=")
            if key not in _OPTIONS or not value:
                raise InputError(
                    f"Cannot read the option '{pair}' in {redact(text)}."
                    f"{did_you_mean(key, _OPTIONS)} Write PATH::option=value with one of "
                    f"{', '.join(_OPTIONS)}."
                )
            options[key] = value
        return cls(path, **options)

    def locate(self, root: str | None) -> Location:
        if root is None or is_uri(self.path) or self.path.startswith(("/", "~")):
            return Location.of(self.path)
        return Location.of(root) / self.path

    def wanted_classes(self) -> list[str] | None:
        """A built-in list, `@FILE` with one name per line, or names with commas between them."""
        if self.classes is None:
            return None
        if not self.classes.startswith("@"):
            return CLASS_LISTS.get(self.classes) or self.classes.split(",")
        try:
            text = Path(self.classes[1:]).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read the class list {self.classes[1:]}: {error}.") from None
        return [line.strip() for line in text.splitlines() if line.strip()]
