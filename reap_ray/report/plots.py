"""Figures from stored results."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reap_ray.common.figures import new_figure, plain
from reap_ray.report.arms import Arm
from reap_ray.runs.history import read_history

_MOST_NAMED_CLASSES = 40
_MOST_HEAT_MAP_CELLS = 144
_MOST_CONFUSION_ROWS = 500
_MOST_CURVES = 10
_CURVES = {"train/loss": "Training loss", "val/accuracy": "Validation accuracy (%)"}


def confusion_figure(summary: dict[str, Any], title: str) -> Figure:
    """Where there are more classes than pixels, neighbouring ones share a cell."""
    names = [plain(name[:28]) for name in summary["classes"]]
    true, called, totals = np.array(summary["cells"]).T
    edges = np.linspace(0, len(names), 1 + min(len(names), _MOST_CONFUSION_ROWS))
    counts = np.histogram2d(true, called, [edges, edges], weights=totals)[0]
    side = 4.5 + 0.12 * min(len(names), _MOST_NAMED_CLASSES)
    figure = new_figure(side + 0.8, side)
    axes = figure.subplots()
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
    extent = (-0.5, len(names) - 0.5, len(names) - 0.5, -0.5)
    drawn = axes.imshow(shares, "Blues", vmin=0, vmax=100, extent=extent)
    figure.colorbar(drawn, label="% of the true class")
    if len(names) <= _MOST_NAMED_CLASSES:
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
        axes.set_yticks(range(len(names)), names, fontsize=7)
    axes.set(title=plain(title), xlabel="Predicted", ylabel="True")
    return figure


def curves_figure(arms: list[Arm]) -> Figure | None:
    """A colour per arm and a line per seed, for the first arms that trained."""
    trained = [arm for arm in arms if arm.runs and arm.runs[0].status.epochs_trained]
    histories = {arm: list(map(read_history, arm.runs)) for arm in trained[:_MOST_CURVES]}
    logged = {key for seeds in histories.values() for each in seeds if each for key in each[-1]}
    if not (titles := {key: title for key, title in _CURVES.items() if key in logged}):
        return None
    figure = new_figure(5 * len(titles) + 2, 3.8)
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for number, (arm, seeds) in enumerate(histories.items()):
            for history in seeds:
                points = np.array([(p["train/epoch"], p[key]) for p in history if key in p])
                label = plain(arm.name[-40:]) if axes is panels[0] and history is seeds[0] else None
                marker = "." if len(points) < 20 else None
                axes.plot(*points.T, color=f"C{number}", marker=marker, label=label)
        axes.set(title=title, xlabel="Epoch")
    figure.legend(loc="outside right upper", fontsize=8)
    return figure


def sweep_figure(arms: list[Arm]) -> Figure | None:
    """A heat map for a grid of two keys, else a curve per key; the targets' mean beside each."""
    arms = [arm for arm in arms if arm.objective]
    keys = list(dict.fromkeys(key for arm in arms for key in arm.values))
    levels = {key: _levels([arm.values.get(key) for arm in arms]) for key in keys}
    keys = [key for key in keys if len(levels[key]) > 1]
    if not keys:
        return None
    objective = "Objective (on a target)" if arms[0].selected_on_target else "Validation accuracy"
    measures = {objective: [arm.objective.estimate.mean for arm in arms if arm.objective]}
    if all(arm.cells for arm in arms):
        means = [fmean(cell.accuracy.mean for cell in arm.cells.values()) for arm in arms]
        measures["Mean target accuracy"] = means
    cells = int(np.prod([len(levels[key]) for key in keys]))
    is_grid = len(keys) == 2 and cells <= min(_MOST_HEAT_MAP_CELLS, 1.5 * len(arms))
    figure = new_figure(5 * len(measures), 3.8 * (1 if is_grid else len(keys)))
    panels = figure.subplots(1 if is_grid else len(keys), len(measures), squeeze=False)
    for column, (title, scores) in enumerate(measures.items()):
        if is_grid:
            _heat_map(panels[0, column], arms, scores, {key: levels[key] for key in keys})
        else:
            for row, key in enumerate(keys):
                _curve(panels[row, column], [arm.values.get(key) for arm in arms], scores, key)
        panels[0, column].set_title(title)
    return figure


def _is_numeric(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def _levels(values: list[Any]) -> list[str]:
    return list(dict.fromkeys(map(str, sorted(values) if _is_numeric(values) else values)))


def _heat_map(
    axes: Axes, arms: list[Arm], scores: list[float], levels: dict[str, list[str]]
) -> None:
    (down, rows), (across, columns) = levels.items()
    grid = np.full((len(rows), len(columns)), np.nan)
    for arm, score in zip(arms, scores, strict=True):
        place = rows.index(str(arm.values.get(down))), columns.index(str(arm.values.get(across)))
        grid[place] = score
    axes.imshow(grid, "Blues", aspect="auto", origin="lower")
    middle = (np.nanmin(grid) + np.nanmax(grid)) / 2
    for (row, column), score in np.ndenumerate(grid):
        if not np.isnan(score):
            colour = "white" if score > middle else "black"
            axes.text(column, row, f"{score:.1f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), map(plain, columns))
    axes.set_yticks(range(len(rows)), map(plain, rows))
    axes.set(xlabel=plain(across), ylabel=plain(down))


def _curve(axes: Axes, values: list[Any], scores: list[float], key: str) -> None:
    if not _is_numeric(values):
        names = _levels(values)
        axes.scatter(scores, [names.index(str(value)) for value in values])
        axes.set_yticks(range(len(names)), [plain(name[-30:]) for name in names])
        axes.set(xlabel="%", ylabel=plain(key))
        axes.invert_yaxis()
        axes.grid(axis="y", alpha=0.3)
        return
    by_value = defaultdict(list)
    for value, score in sorted(zip(values, scores, strict=True)):
        by_value[value].append(score)
    axes.plot(list(by_value), [fmean(each) for each in by_value.values()])
    axes.scatter(values, scores)
    wide = min(values) > 0 and max(values) > 50 * min(values)
    axes.set(xlabel=plain(key), ylabel="%", xscale="log" if wide else "linear")
