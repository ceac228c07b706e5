"""The report's tables of accuracy over episodes."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from reap_ray.common.errors import InputError, name_some
from reap_ray.config.settings import Setting
from reap_ray.report.arms import Arm
from reap_ray.report.other_jobs import analysis_tables, prediction_tables, student_tables
from reap_ray.report.paper import published_rows
from reap_ray.report.table import Table, Value
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.objective import winner_among
from reap_ray.runs.results import ResultRow
from reap_ray.runs.statistics import Estimate, mean_of_estimates

_AS_IN_THE_PAPER = "cls, centred"


def summary_tables(runs: list[RunFolder], arms: list[Arm], baseline: str | None) -> list[Table]:
    """Those that a terminal shows."""
    made = [*analysis_tables(runs), *prediction_tables(runs), *student_tables(runs)]
    if arms:
        made += [objective_table(arms), overview_table(arms), difference_table(arms, baseline)]
        made += [seed_table(arms), part_table(arms)]
    return [table for table in made if table.rows]


def detail_tables(arms: list[Arm]) -> list[Table]:
    """Those that only the report's files hold."""
    made = [model_table(arms), data_table(arms), *accuracy_tables(arms)]
    return [table for table in made if table.rows]


def _with_mean(values: Sequence[Any]) -> list[Value]:
    if not values or any(value is None for value in values):
        return [*values, None]
    is_estimate = isinstance(values[0], Estimate)
    return [*values, mean_of_estimates(list(values)) if is_estimate else fmean(values)]


def _axes(arms: list[Arm]) -> tuple[list[str], list[tuple[int, Setting]], list[str]]:
    """The targets, the (shots, setting) pairs, and the targets' headings."""
    labels = {target: cell.rows[0].label for a in arms for (target, *_), cell in a.cells.items()}
    blocks = dict.fromkeys((shots, setting) for a in arms for _, shots, setting in a.cells)
    headings = list(labels.values()) if len(set(labels.values())) == len(labels) else list(labels)
    return list(labels), sorted(blocks, key=lambda block: block[0]), headings


def _scoring(row: ResultRow) -> str:
    views = [] if row.views == "centre" else [f"{row.views} views"]
    queries = [] if row.imbalance is None else [f"Dirichlet({row.imbalance:g}) queries"]
    names = ["class names"] if row.names else []
    return ", ".join([row.readout, *views, row.head, *names, *queries])


def _name(arm: Arm, shots: int, setting: Setting, arms: list[Arm]) -> str:
    """Unless every arm is scored as in the paper, each name says how its own row was."""
    everywhere = {_scoring(cell.rows[0]) for each in arms for cell in each.cells.values()}
    rows = [row for cell in arm.cells_at(shots, setting) for row in cell.rows]
    own = _scoring(max(rows, key=lambda row: row.names))
    return arm.title if everywhere == {_AS_IN_THE_PAPER} else f"{arm.title} [{own}]"


def accuracy_tables(arms: list[Arm]) -> list[Table]:
    """One per shot count and setting, in the shape of the paper's Tables 2 to 4."""
    targets, blocks, headings = _axes(arms)
    tables = []
    for shots, setting in blocks:
        rows: list[list[Value]] = []
        protocols = set()
        for arm in arms:
            cells = [arm.cells.get((target, shots, setting)) for target in targets]
            if any(cells):
                name = _name(arm, shots, setting, arms)
                rows.append([name, *_with_mean([cell and cell.accuracy for cell in cells])])
            protocols |= {
                f"{row.ways}-way, {row.queries} queries, {row.episodes} episodes, {row.head} head"
                for cell in cells
                if cell
                for row in cell.rows
            }
        published = published_rows(arms, targets, shots, setting)
        rows += [[name, *_with_mean(values)] for name, values in published]
        note = (
            f"Accuracy in percent ± 95% interval over episodes; {' or '.join(sorted(protocols))}."
        )
        if published:
            note += (
                " Rows marked Paper are the paper's figures, with the cls readout and even "
                "queries. They were not measured here."
            )
        header = ["Method", *headings, "Average"]
        title = f"{shots}-shot, {setting}"
        tables.append(Table(f"accuracy-{shots}shot-{setting}", title, header, rows, note))
    return tables


def overview_table(arms: list[Arm]) -> Table:
    """Every setting in one, in the shape of the paper's Table 1."""
    _, blocks, headings = _axes(arms)
    rows: list[list[Value]] = [
        [row[0], shots, setting, *row[1:]]
        for (shots, setting), table in zip(blocks, accuracy_tables(arms), strict=True)
        for row in table.rows
    ]
    header = ["Method", "Shots", "Setting", *headings, "Average"]
    return Table("overview", "All settings", header, rows, "Accuracy in percent ± 95% interval.")


def difference_table(arms: list[Arm], baseline: str | None) -> Table:
    """Each arm against the baseline and its starting weights, and its settings against frozen."""
    targets, blocks, headings = _axes(arms)
    reference = _reference(arms, baseline)
    rows: list[list[Value]] = []
    for shots, setting in blocks:
        pairs = [(arm, reference, setting) for arm in arms if arm is not reference]
        pairs += [(a, a.start, setting) for a in arms if a.start and a.start is not reference]
        pairs += [(arm, arm, Setting.FROZEN) for arm in arms if setting is not Setting.FROZEN]
        for arm, other, its_setting in pairs:
            differences = []
            for target in targets:
                mine = arm.cells.get((target, shots, setting))
                theirs = other.cells.get((target, shots, its_setting))
                differences.append(mine.minus(theirs) if mine and theirs else None)
            if any(differences):
                name, against = _name(arm, shots, setting, arms), "its frozen result"
                if other is not arm:
                    against = _name(other, shots, its_setting, arms)
                rows.append([name, against, shots, setting, *_with_mean(differences)])
    return Table(
        "differences",
        "Paired differences",
        ["Method", "Against", "Shots", "Setting", *headings, "Average"],
        rows,
        "Points of accuracy ± 95% interval, over shared episodes, with seeds averaged. The "
        "interval leaves out how training varies with the seed.",
        "+.2f",
    )


def _reference(arms: list[Arm], baseline: str | None) -> Arm:
    wanted = "baseline" if baseline is None else baseline
    for arm in arms:
        if wanted in (arm.name, arm.name.rpartition(": ")[2]):
            return arm
    if baseline is None:
        return next((arm for arm in arms if arm.name.startswith("starting weights")), arms[0])
    raise InputError(
        f"No arm is called '{baseline}'. Use one of {name_some(a.name for a in arms)}."
    )


def seed_table(arms: list[Arm]) -> Table:
    rows: list[list[Value]] = []
    for shots, setting in _axes(arms)[1]:
        for arm in arms:
            cells = arm.cells_at(shots, setting)
            per_run = zip(*([row.accuracy for row in cell.rows] for cell in cells), strict=False)
            if len(means := [fmean(accuracies) for accuracies in per_run]) > 1:
                spread = [fmean(means), stdev(means), min(means), max(means)]
                rows.append([_name(arm, shots, setting, arms), shots, setting, len(means), *spread])
    header = ["Method", "Shots", "Setting", "Seeds", "Mean", "Std", "Lowest", "Highest"]
    return Table("seeds", "Spread over seeds", header, rows, "Of the average over the targets.")


def objective_table(arms: list[Arm]) -> Table:
    scored = [(arm, arm.objective) for arm in arms if arm.objective]
    scored.sort(key=lambda pair: (not pair[0].pruned, pair[1].merit), reverse=True)
    winner = winner_among({a: (o, a.objective_of_start) for a, o in scored if not a.pruned})
    rows: list[list[Value]] = []
    for arm, objective in scored:
        best, start = scored[0][1], arm.objective_of_start
        gain = objective.minus(start) if start else None
        behind = None if objective is best else objective.minus(best)
        ties = winner and winner.objective and objective.ties_with(winner.objective)
        verdict = "best" if arm is winner else "ties" if ties else ""
        if start and not objective.beats(start):
            verdict = "no gain"
        rows.append([arm.title, len(objective.seeds), objective.estimate, gain, behind, verdict])
    note, samples = (
        "Mean accuracy on the validation data, over shot counts and settings.",
        "episodes",
    )
    if any(arm.selected_on_target for arm, _ in scored):
        note = "Selected on a target: these are test scores, and the winner's is optimistic."
    elif any(arm.runs[0].results.distillation for arm, _ in scored):
        note = "The student's accuracy on data.val, or without that its agreement with the teacher."
        samples = "images"
    note += (
        f" Differences are paired. 95% intervals cover the {samples}, and seeds if there are two."
    )
    if winner is None:
        note = f"No trial beats the starting weights, so there is no winner. {note}"
    header = ["Trial", "Seeds", "Objective", "Against its starting weights", "Against the best"]
    header.append("Verdict")
    return Table("objective", "Sweep objective", header, rows, note)


def model_table(arms: list[Arm]) -> Table:
    rows: list[list[Value]] = []
    for arm in arms:
        if model := arm.model:
            source = model.recipe.get("distil.images") or model.recipe.get("data.source")
            training = f"{model.epoch} epoch(s) on {source}" if source else "none"
            backbone = model.started_from or model.weights
            rows.append([arm.title, backbone, f"{model.image_size} px", training])
    return Table("models", "Models", ["Method", "Backbone", "Image size", "Training"], rows)


def part_table(arms: list[Arm]) -> Table:
    rows: list[list[Value]] = []
    for arm in arms:
        firsts = (cell.rows[0] for cell in arm.cells.values())
        by_set = {(row.label, row.shots): row.part_weights for row in firsts if row.part_weights}
        for (label, shots), weights in by_set.items():
            heaviest = Counter(weights).most_common(3)
            rows.append([arm.title, label, shots, ", ".join(f"{n} {w:.0%}" for n, w in heaviest)])
    note = "The weights that the support sets gave the parts of a layered readout, on average."
    return Table("parts", "Heaviest parts", ["Method", "Set", "Shots", "Parts"], rows, note)


def data_table(arms: list[Arm]) -> Table:
    sets = {(path, each.fingerprint): each for arm in arms for path, each in arm.data.items()}
    rows: list[list[Value]] = [
        [path, each.images, each.classes, f"{each.resolution} px", fingerprint[:8]]
        for (path, fingerprint), each in sets.items()
    ]
    return Table("data", "Data", ["Set", "Images", "Classes", "Median size", "Fingerprint"], rows)
