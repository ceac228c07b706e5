import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from reap_ray import InputError
from reap_ray.common.location import Location
from reap_ray.config.loading import with_values
from reap_ray.config.schema import Job
from reap_ray.report import tables
from reap_ray.report.arms import collect_arms
from reap_ray.report.plots import sweep_figure
from reap_ray.report.writing import write_report
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.objective import Objective
from reap_ray.runs.statistics import Term

SCORES = np.array([40.0, 60.0] * 50)


def summary(classes, images):
    rest = {"fingerprint": "", "resolution": "", "layout": "", "bad_images_skipped": 0}
    return {"classes": classes, "images": images, **rest}


PAPER_MODEL = {
    "weights": "reap",
    "started_from": "vit_small_patch16_224.dino",
    "image_size": 224,
    "source": summary(64, 38_400),
}


@pytest.fixture
def store(tmp_path):
    def store(
        name, scores, changes=None, *, key="same", model=None, images=27_000, ways=5, **facts
    ):
        run, target = RunFolder(Location.of(tmp_path / name)), facts.pop("target", "EuroSAT")
        run.write_job(with_values(Job(name=run.location.name), changes or {}))
        described = {"id": name, "code": {"commit": None, "hash": ""}, "versions": {}}
        described |= {"weights": {}, "data": {target: summary(10, images)}}
        scoring = facts.pop("scoring", {})
        run.write("run", described | facts)
        run.set_state("finished")
        (run / "e.parquet").write_table(pa.table({"accuracy": scores}))
        row = {"target": target, "label": target, "shots": 5, "setting": "frozen", "ways": ways}
        row |= {
            "queries": 15,
            "head": "centred",
            "episodes": len(scores),
            "accuracy": scores.mean(),
        }
        row |= {"episodes_key": key, "episodes_file": "e.parquet", "ci95": 0} | scoring
        row |= {"weights": name, "weights_fingerprint": name}
        objective = {"objective": scores.mean(), "validation": [row]} if facts else {}
        run.write("results", {"results": [row], "model": model, **objective})
        return run

    return store


def test_only_runs_that_share_episodes_are_paired(store):
    runs = [store("a", SCORES + 2), store("baseline", SCORES, {"method.registers": 0})]
    runs.append(store("c", SCORES, {"method.registers": 1}, key="other"))
    assert tables.difference_table(collect_arms(runs), None).rows == [
        ["a", "baseline", 5, "frozen", (2, 0), (2, 0)]
    ]
    with pytest.raises(InputError, match="No arm is called"):
        tables.difference_table(collect_arms(runs), "nope")


def test_rows_scored_in_different_ways_say_which_is_which(store):
    scoring = {"readout": "layers", "views": "flip", "head": "ridge", "imbalance": 2}
    runs = [store("a", SCORES), store("b", SCORES, {"method.registers": 0}, scoring=scoring)]
    names = ["a [cls, centred]", "b [layers, flip views, ridge, Dirichlet(2) queries]"]
    arms = collect_arms(runs)
    assert [row[0] for row in tables.overview_table(arms).rows] == names
    assert tables.difference_table(arms, None).rows[0][:2] == names[::-1]


def test_the_heaviest_parts_of_a_layered_readout_are_shown(store):
    weights = {"a": 0.1, "b": 0.4, "c": 0.3, "d": 0.2}
    arms = collect_arms([store("run", SCORES, scoring={"part_weights": weights})])
    assert tables.part_table(arms).rows == [["run", "EuroSAT", 5, "b 40%, c 30%, d 20%"]]


def test_an_objectives_interval_counts_shared_episodes_once_and_seeds_too():
    term = Term(0.5, "val", SCORES)
    assert Objective(((term, term),)).estimate == pytest.approx((50, 1.96))
    apart = Objective(((term, term._replace(data_set="other")),))
    assert apart.estimate == pytest.approx((50, 1.96 / np.sqrt(2)))
    seeds = Objective(tuple((Term(1, "val", SCORES + seed),) for seed in range(3)))
    over_seeds = 4.303 / np.sqrt(3)  # Student's t with two degrees of freedom
    assert seeds.estimate == pytest.approx((51, np.hypot(1.96, over_seeds)), abs=1e-3)
    assert seeds.minus(Objective(((term, term),))) == pytest.approx((1, over_seeds), abs=1e-3)


def test_seeds_form_one_arm_with_their_spread(store):
    arms = collect_arms([store(f"s{seed}", SCORES + seed, {"seed": seed}) for seed in range(3)])
    assert tables.seed_table(arms).rows == [["s0", 5, "frozen", 3, 51, 1, 50, 52]]
    assert tables.accuracy_tables(arms)[0].rows[0][1] == pytest.approx((51, 1.96))


@pytest.mark.parametrize(
    ("difference", "is_shown"),
    [
        ({}, True),
        ({"images": 1000}, False),
        ({"ways": 10}, False),
        ({"model": PAPER_MODEL | {"started_from": "facebook/dinov2-small"}}, False),
        ({"model": PAPER_MODEL | {"image_size": 112}}, False),
        ({"model": PAPER_MODEL | {"source": summary(64, 3840)}}, False),
    ],
)
def test_the_papers_figures_appear_only_where_they_compare(store, difference, is_shown):
    run = store("a", SCORES, **({"model": PAPER_MODEL} | difference))
    rows = tables.accuracy_tables(collect_arms([run]))[0].rows
    assert (["Paper, Table 1: REAP", 90.53, 90.53] in rows) == is_shown


def test_a_figure_with_class_names_never_stands_beside_the_papers(store):
    arms = collect_arms(
        [
            store(name, SCORES, {"eval.head": name}, model=PAPER_MODEL)
            for name in ("centred", "ridge")
        ]
    )
    assert len(tables.accuracy_tables(arms)[0].rows) > 2
    (cell,) = arms[1].cells.values()
    cell.rows[0] = cell.rows[0].updated(names=True)
    plain, named = (row[0] for row in tables.accuracy_tables(arms)[0].rows)
    assert "class names" in named and "class names" not in plain


def sweep_of(store, tmp_path, points, **options):
    for n, (label, values) in enumerate(points.items()):
        store(f"sweep/trials/{n}", SCORES + n, point=label, values=values, **options)
    sweep = RunFolder(Location.of(tmp_path / "sweep"))
    sweep.write_job(Job(kind="sweep"))
    return sweep


def test_a_grid_gets_a_heat_map_and_one_key_a_curve(store, tmp_path):
    points = {f"{a}{b}": {"a": a, "b": b} for a in (16, 4) for b in (0.1, 0.2)}
    arms = collect_arms([sweep_of(store, tmp_path, points)])
    assert sweep_figure(arms).axes[0].images[0].get_array().tolist() == [[52, 53], [50, 51]]
    assert sweep_figure(arms[::2]).axes[0].lines[0].get_xydata().tolist() == [[4, 52], [16, 50]]


def test_names_stay_text_in_every_format(store, tmp_path):
    name = r"=1|<script>$\input{x}$_%"
    sweep = sweep_of(store, tmp_path, {name: {"arm": name}, "b": {"arm": "b"}}, target="@<b>")
    write_report([sweep], Location.of(tmp_path / "out"))
    page, markdown, latex, sheet = (
        (tmp_path / "out" / file).read_text()
        for file in ("report.html", "tables.md", "tables.tex", "overview.csv")
    )
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert r"=1\|\<script\>" in markdown
    assert r"\input" not in latex and r"\textbackslash{}input\{x\}\$\_\%" in latex
    header, row, _ = csv.reader(io.StringIO(sheet))
    assert (header[3], row[0], float(row[3])) == ("'@<b>", f"'{name}", 50)
