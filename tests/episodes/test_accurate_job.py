import pandas as pd
import pytest

from reap_ray import evaluate
from reap_ray.backbones.encoder import Encoder
from reap_ray.config.loading import load_job
from reap_ray.episodes.validation import validation_accuracy

BEST = load_job("accurate").eval.model_dump(include={"readout", "views", "head", "settings"})


@pytest.fixture
def table(world, tmp_path):
    def table(**keys):
        sizes = {"ways": 3, "shots": [1, 2], "queries": 4, "episodes": 50}
        settings = {"storage": str(tmp_path), "scaling.device": "cpu", "eval": sizes | keys}
        return evaluate(world / "tiny.safetensors", world / "target", settings=settings)

    return table


def test_rows_say_how_they_were_made_and_pair_with_the_papers(table):
    paper, best, uneven = table(), table(**BEST), table(**BEST, imbalance=2)
    assert list(best.setting) == ["frozen", "frozen-transductive"] * 2
    assert {*best.readout, *best.views, *best["head"]} == {"layers", "whole", "ridge"}
    assert set(best.episodes_key) == set(paper.episodes_key) != set(uneven.episodes_key)
    assert set(uneven.imbalance) == {2} and paper.imbalance.isna().all()
    assert paper.part_weights.isna().all()
    assert [sum(each.values()) for each in best.part_weights] == pytest.approx([1] * 4)
    assert best.part_weights[0] != best.part_weights[2]
    pd.testing.assert_frame_equal(table(**BEST), best)


def test_each_view_is_extracted_once(table, tmp_path):
    def files():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/features/*/*-*.parquet")}

    table(readout="layers")
    centre = files()
    table(readout="layers", views="flip", head="logistic")
    assert len(centre) == 1 and len(files()) == 2 and centre.items() < files().items()


def test_a_transductive_head_in_the_frozen_setting_sees_no_other_query(table, caplog):
    alone = table(head="laplacian-shot")
    assert "Add frozen-transductive" in caplog.text
    assert list(alone.accuracy) == list(table(head="centred").accuracy)


def test_validation_uses_the_jobs_readout(table, make_job, backbone, target):
    job = make_job({"eval": BEST, "train.val_episodes": 50})
    validated = validation_accuracy(Encoder(backbone), target, job, slice(None), lambda x: x, 1)
    assert validated == pytest.approx(table(**BEST).accuracy[2], abs=0.5)
