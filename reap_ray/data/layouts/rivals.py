"""The label tables at a path, weighed against each other and against the class folders."""

from dataclasses import dataclass, field

from reap_ray.common.errors import InputError, name_some
from reap_ray.data.file_types import stem_of
from reap_ray.data.image_set import Skipped
from reap_ray.data.layouts.image_column import LABEL_TITLES
from reap_ray.data.layouts.label_column import groups_alike
from reap_ray.data.layouts.label_tables import LabelTable, read_table
from reap_ray.data.layouts.listing import FilesAtPath, Listing
from reap_ray.data.layouts.matching import ImageFinder
from reap_ray.data.layouts.sheets import JSON_LINES, SHEET_EXTENSIONS, SPREADSHEETS, is_number
from reap_ray.data.layouts.splits import matching_split, split_in, words_of
from reap_ray.data.text_files import UnknownEncodingError

_UNREAD_SPREADSHEETS = (".xls", ".ods", ".numbers")
_LABEL_WORDS = {
    *LABEL_TITLES,
    "classes",
    "annotations",
    "truth",
    "gt",
    "train",
    "diagnosis",
    "species",
    "breed",
}


@dataclass
class Tables:
    usable: list[LabelTable] = field(default_factory=list)
    """Those with images and at least one plausible label."""
    problems: list[str] = field(default_factory=list)
    """Why the other files that look like label files are of no use."""
    has_unused_spreadsheet: bool = False
    """Unlike a stray text file, it deserves a warning even beside good class folders."""
    has_undecoded_labels: bool = False

    def why_unused(self) -> str:
        return name_some(self.problems, 3, "\n")


def find_tables(given: FilesAtPath) -> Tables:
    tables, finder = Tables(), ImageFinder(given)
    for file in given.files if given.is_one_file else given.possible_label_files(*SHEET_EXTENSIONS):
        name = file.parts[-1].lower()
        if given.is_one_file and not name.endswith(SHEET_EXTENSIONS):
            continue
        if not given.is_one_file and ("submission" in name or name.startswith(("readme", "~$"))):
            continue
        is_expected = given.is_one_file or name.endswith((*SPREADSHEETS, *JSON_LINES))
        try:
            table = read_table(file, finder)
            if not is_expected and (_holds_boxes(table) or not any(table.images)):
                continue
            if not table.candidates:
                if table.columns.width > 1 + bool(given.address.group) or given.is_one_file:
                    table.require_labels()
                continue
            tables.usable.append(table)
        except InputError as error:
            says_labels = bool(_LABEL_WORDS & set(words_of(name)) - {"classes", "class"})
            is_undecoded = isinstance(error, UnknownEncodingError)
            tables.problems += [str(error)] if is_expected or says_labels else []
            tables.has_unused_spreadsheet |= is_expected
            tables.has_undecoded_labels |= is_expected and says_labels and is_undecoded
    for file in given.ending_in(*_UNREAD_SPREADSHEETS, ".mat")[:1]:
        tables.problems.append(f"{file.name} is not read. If it holds the labels, save it as CSV.")
        tables.has_unused_spreadsheet |= file.name.lower().endswith(_UNREAD_SPREADSHEETS)
    return tables


def _holds_boxes(table: LabelTable) -> bool:
    cells = table.columns.rows[0]
    numbers = sum(map(is_number, cells))
    return table.columns.header is None and numbers >= max(4, len(cells) - 1)


def list_tables(given: FilesAtPath, candidates: list[LabelTable], tables: Tables) -> Listing:
    """Of the one table among `candidates` that is meant."""
    split = given.address.split
    named = [
        table
        for table in candidates
        if split and (split == table.file.name or _is_split(table, split))
    ]
    rivals = named or candidates
    for is_better in (
        lambda table: not table.holds_predictions,
        lambda table: any(table.images),
        lambda table: table.labels is not None or split_in(table.file.name) == "train",
        lambda table: table.is_conventional or split_in(table.file.name),
    ):
        rivals = list(filter(is_better, rivals)) or rivals
    if len(rivals) > 1:
        for table in rivals if not any(table.labels for table in rivals) else []:
            table.require_labels()
        file = given.choose_file([table.file for table in rivals])
        rivals = named = [table for table in rivals if table.file == file]
    (table,) = rivals
    if split and not named and not table.splits and split_in(table.file.name):
        given.choose_file([table.file])
    has_it = split and table.splits and matching_split(sorted(set(table.splits)), split)
    listing = table.listing(split if has_it or not named else None)

    others = [each.file.name for each in tables.usable if each is not table]
    if others and not split:
        listing.warnings.append(
            f"The labels were read from {table.file.name}, and not from {name_some(others, 3)}. "
            "To use another label file, give it as the path."
        )
    if not split and not given.is_one_file:
        _report_unlisted(given, table, listing, warn=not others)
    return listing


def _is_split(table: LabelTable, split: str) -> bool:
    names = (stem_of(table.file.parts[-1]), table.file.name)
    return any(matching_split([name], split) for name in names)


def _report_unlisted(given: FilesAtPath, table: LabelTable, listing: Listing, warn: bool) -> None:
    """Those of a test split are unlisted as a rule."""
    listed = {image.location.path for image in table.images if image}
    listed |= {record.location.path for record in listing.records}
    unlisted = [image for image in given.images if image.location.path not in listed]
    reason = f"not listed in {table.file.name}"
    if warn and any(split_in("/".join(image.parts[:-1])) != "test" for image in unlisted):
        listing.leave_out(unlisted, reason)
    else:
        listing.skipped += [Skipped(image.name, reason) for image in unlisted]


@dataclass(frozen=True)
class Comparison:
    """Of a table with the class folders."""

    table: LabelTable
    shared: dict[int, str]
    """The class folder of each row's image, where it has one."""
    disagreement: str | None

    @classmethod
    def of(cls, table: LabelTable, folders: Listing) -> "Comparison":
        class_of = {record.location.path: record.class_name for record in folders.records}
        shared = {
            row: class_of[image.location.path]
            for row, image in enumerate(table.images)
            if image and image.location.path in class_of
        }
        in_folders, names = list(shared.values()), set(class_of.values())
        differences = []
        for labels in [table.labels] if table.labels else table.candidates:
            values = [labels.values[row] for row in shared]
            differing = [row for row in shared if labels.values[row] != shared[row]]
            are_swapped = any(labels.values[row] in names for row in differing)
            is_renamed = groups_alike(values, in_folders) and len(set(values)) > 1
            if not differing or (is_renamed and not are_swapped):
                return cls(table, shared, None)
            row = differing[0]
            differences.append(
                f"{table.file.name} and the class folders disagree on {len(differing)} image(s): "
                f"{table.paths[row]} lies in {shared[row]}, but its {labels.title} is "
                f"'{labels.values[row]}'."
            )
        return cls(table, shared, differences[0])

    @property
    def is_redundant(self) -> bool:
        return bool(self.shared) and not self.disagreement and not split_in(self.table.file.name)

    @property
    def _describes_one_class(self) -> bool:
        classes = set(self.shared.values())
        return len(classes) == 1 and classes <= set(self.table.file.parts[:-1])

    @property
    def _numbers_the_classes(self) -> bool:
        """`0,cat` and `1,dog` name no images, even if 0.jpg and 1.jpg exist."""
        labels = self.table.candidates[0].values
        return all(map(is_number, self.table.paths)) and len(set(labels)) == len(labels)

    def table_wins(self, given: FilesAtPath) -> bool:
        table = self.table
        if table.holds_predictions or self._describes_one_class or self._numbers_the_classes:
            return False
        if table.is_conventional:
            is_elsewhere = given.address.split or any(table.images)
            return bool(self.shared) or not is_elsewhere
        if not self.disagreement:
            return False
        titles = [labels.title for labels in table.candidates]
        says_so = _LABEL_WORDS & set(words_of(" ".join([table.file.parts[-1], *titles])))
        return bool(says_so) or len(set(self.shared.values())) == 1

    def why_unused(self, given: FilesAtPath) -> str | None:
        name = self.table.file.name
        advice = f"The folders were used; for the labels in {name}, give that file as the path."
        if self.table.holds_predictions:
            return f"{name} looks like the output of `reap predict`. {advice}"
        if self.disagreement and not self._describes_one_class:
            return f"{self.disagreement} {advice}"
        if not self.shared and not given.address.split:
            return f"{name} lists none of the images in the class folders. {advice}"
        return None
