"""What names suggest. They may raise a question, but never drop anything by themselves."""

import re

_WRAPPER = re.compile(
    r"(jpe?g|png|all|raw|input)?[ _-]?(images?|imgs?|pics|photos|pictures)|rgb|data", re.IGNORECASE
)
_PORTION = re.compile(
    r"(.*[ _-])?(part|batch|fold|chunk|shard|images|imgs)[ _-]?\d+", re.IGNORECASE
)
MASK = (
    r"masks?|seg|segmentations?(class|object)?|ground[ _-]?truths?|gt|annotations?|labels?"
    r"|trimaps?|superpixels|thumbnails?|thumbs?"
)
_NO_LABEL = re.compile(
    r"(un|not?|to|needs?)[ _-]?(be[ _-])?(label(s|l?ed)?|sort(ed)?|classif(y|ied)|categori[sz]ed"
    r"|annotated?|assigned|tagged|review|do)([ _-]?(images|data))?"
    r"|-1([.,]0*)?|#?n/?a|<na>|nan|null|(?-i:None)|tbd|ditto|\"|〃|\?+|-+|#(ref!|value!|name\?)",
    re.IGNORECASE,
)


def words_of(name: str) -> list[str]:
    """`ISIC_2019_TrainingInput` gives isic, training and input."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_wrapper(name: str) -> bool:
    """Like `images`, it says nothing of what the folder holds."""
    return _WRAPPER.fullmatch(name) is not None


def is_portion(name: str) -> bool:
    """Of one heap of images, as `images_001` is."""
    return _PORTION.fullmatch(name) is not None


def means_masks(name: str) -> bool:
    return re.fullmatch(rf"(.*[ _-])?({MASK})", name, re.IGNORECASE) is not None


def means_no_label(name: str) -> bool:
    return _NO_LABEL.fullmatch(name.strip("_. ()[]!")) is not None


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", cell) is not None


def are_numbers_for(pairs: set[tuple[str, str]]) -> bool:
    """Whether each pair is a number and the word that it stands for, one to one."""
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({word for _, word in pairs})
    return is_one_to_one and all(is_number(code) and not is_number(word) for code, word in pairs)
