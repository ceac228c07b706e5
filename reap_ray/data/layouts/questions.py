"""What a layout raises instead of guessing."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping

from reap_ray.common.errors import InputError, name_some


class Question(InputError):
    """The files can be read in several ways. `choices` has the option for each, and its result."""

    def __init__(self, problem: str, choices: Mapping[str, str]) -> None:
        super().__init__(problem, choices)
        self.problem, self.choices = problem, choices

    def __str__(self) -> str:
        width = min(32, max(map(len, self.choices)))
        lines = (f"{option:<{width}}  {result}" for option, result in self.choices.items())
        quotes = ", in quotes," if any(shlex.quote(each) != each for each in self.choices) else ""
        plain = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)
        listed = name_some(plain, 30, "\n  ")
        return f"{self.problem} Add one of these{quotes} to the path:\n  {listed}"


class MisfitError(InputError):
    """This file gives no labels, or lacks what an option names. Another reading may be meant."""


class NoSuchSplitError(MisfitError):
    pass


class NoLabelsError(MisfitError):
    pass


def tally(classes: Iterable[str]) -> str:
    """Of the class of each image, where "" is none."""
    counts = Counter(classes)
    unlabelled = [f"{count} without a label"] if (count := counts.pop("", 0)) else []
    named = name_some((f"{name[:40]} ({count})" for name, count in sorted(counts.items())), 5)
    number = f"{len(counts)} class{'es' * (len(counts) > 1)}"
    return "; ".join([f"{number}: {named}"] * bool(counts) + unlabelled) or "nothing"
