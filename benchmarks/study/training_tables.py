"""The tables and the figure of the training study, from what training_scores.py kept.

python -m benchmarks.study.training_tables STORAGE FIGURE.png
"""

import sys

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.study.readouts import DEV
from benchmarks.study.training_scores import MAIN_ARMS, scores_folder
from reap_ray.common.figures import png_bytes
from reap_ray.common.location import Location

_MODEL = ["arm", "steps", "share"]
_CELL = ["readout", "shots"]


def read_scores(storage: str) -> pd.DataFrame:
    """With each episode's gain over the untrained weights."""
    files = scores_folder(storage).children()
    scores = pd.concat(file.read_table().to_pandas() for file in files)
    episode = [*_CELL, "set", "episode"]
    untrained = scores[scores.arm == "untrained"].set_index(episode).accuracy.rename("untrained")
    scores = scores.join(untrained, on=episode)
    return scores.assign(gain=scores.accuracy - scores.untrained)


def print_tables(scores: pd.DataFrame) -> None:
    def show(title: str, table: pd.DataFrame) -> None:
        print(f"\n{title}\n{table.to_csv(float_format='%.2f')}")

    show("Accuracy", scores.pivot_table("accuracy", _MODEL, _CELL))
    five = scores[scores.shots == 5]
    show("5-shot gain, by seed", five.pivot_table("gain", _MODEL, ["readout", "seed"]))
    by_episode = five.groupby([*_MODEL, "readout", "episode"]).gain.mean()
    intervals = 1.96 * by_episode.groupby([*_MODEL, "readout"]).sem()
    show("Its interval over episodes", intervals.unstack())
    show("5-shot accuracy, by set", five.pivot_table("accuracy", [*_MODEL, "readout"], "set"))
    show("Training", five.pivot_table(["loss", "teraflop"], ["arm", "steps"], "seed"))


def curves(scores: pd.DataFrame) -> Figure:
    """Lines follow the first seed, and crosses are the other seeds."""
    five = scores[scores.shots == 5]
    means = five.groupby([*_MODEL, "readout", "seed"], as_index=False)
    points = means[["accuracy", "teraflop"]].mean()
    figure = Figure(figsize=(9, 6), layout="constrained")
    grid = figure.subplots(2, 2, sharey="row", sharex="col")
    across = {"steps": "Steps of 16 images", "teraflop": "Training compute (TFLOP)"}
    for row, (readout, shown) in zip(grid, points.groupby("readout"), strict=True):
        start = shown[shown.arm == "untrained"]
        row[0].set_ylabel(f"5-shot accuracy on dev, {readout} (%)")
        for axes, column in zip(row, across, strict=True):
            axes.axhline(start.accuracy.item(), color="grey", linewidth=1, label="untrained")
            for (arm, share), own in shown[shown.arm.isin(MAIN_ARMS)].groupby(["arm", "share"]):
                colour, label = f"C{MAIN_ARMS.index(arm)}", f"{arm}, averaged" if share else arm
                first, others = pd.concat([start, own[own.seed == 0]]), own[own.seed > 0]
                style = "o-" if share else "o--"
                axes.plot(first[column], first.accuracy, style, color=colour, ms=4, label=label)
                axes.plot(others[column], others.accuracy, "x", color=colour)
    for axes, title in zip(grid[-1], across.values(), strict=True):
        axes.set_xlabel(title)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def main(storage: str, figure: str) -> None:
    scores = read_scores(storage)
    on_dev = scores["set"].isin(DEV)
    Location.of(figure).write_bytes(png_bytes(curves(scores[on_dev])))
    for title, own in {"On dev": scores[on_dev], "On the targets": scores[~on_dev]}.items():
        print(f"\n# {title}")
        print_tables(own)


if __name__ == "__main__":
    main(*sys.argv[1:])
