import csv
import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from reap_ray import Classifier, InputError, adapt, open_images
from reap_ray.cli import app
from reap_ray.common.errors import ReapError
from reap_ray.common.location import Location
from reap_ray.config.loading import load_job, own_keys
from reap_ray.config.unused_keys import unused_key_warnings
from reap_ray.data.packs.writing import write_pack
from reap_ray.jobs.checks.dry_run import plan_lines
from reap_ray.jobs.checks.preflight import preflight
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.jobs.predict.job import portion_size
from reap_ray.report.writing import write_report
from reap_ray.runs.folder import RunFolder
from reap_ray.runs.glance import glance_at
from tests.support import encoded, picture, write, write_classes


@pytest.fixture(scope="module")
def classifier(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict") / "classifier"
    adapt(world / "val", world / "tiny.safetensors").save(folder)
    return folder


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_classes(tmp_path / "photos", [10, 11, 12, 40], 20)


@pytest.fixture
def job_of(classifier, photos):
    given = [f"predict.classifier={classifier}", "predict.images=photos", "storage=runs"]
    return lambda *overrides: load_job("predict", [*given, *overrides])


def rows_of(run):
    return pd.read_parquet(str(run / "predictions"))


def parts_of(run):
    return {file.name: file.info().mtime_ns for file in (run / "predictions").children()}


def test_it_equals_reap_predict_and_lists_what_it_cannot_read(
    classifier, photos, job_of, run_here, tracked
):
    write(photos / "=1+1.png", encoded(picture(1, 0))[:100])
    write(photos / "raw.cr2", b"unsupported")
    write(photos / "notes.txt", "no picture")
    (photos / "class11" / "gone.jpg").symlink_to("nowhere")
    options = ["top=2", "unknown=true", "probabilities=true", "embeddings=true"]
    job = job_of(*(f"predict.{option}" for option in options))
    run = run_here(job)

    flags = ["--top", "2", "--unknown", "--probabilities"]
    printed = CliRunner().invoke(app, ["predict", str(classifier), "photos", *flags]).stdout
    rows, expected = rows_of(run), pd.read_csv(io.StringIO(printed))
    assert len(rows) == 80 and len(parts_of(run)) == 3
    pd.testing.assert_frame_equal(rows.iloc[:, :-1], expected, check_dtype=False, atol=1e-4)
    ((_, reading),) = Classifier.load(classifier).readings([rows["path"][50]], str)
    assert rows["embedding"][50] == pytest.approx(reading.embedding.numpy(), abs=1e-5)

    listed = list(csv.reader(io.StringIO((run / "unreadable.csv").read_bytes().decode())))
    bad = ["photos/=1+1.png", "photos/class11/gone.jpg", "photos/raw.cr2"]
    assert [row[0] for row in listed] == ["path", *bad] and "truncated" in listed[1][1]
    assert (glance_at(run).kind, glance_at(run).progress) == (
        "predict",
        "80 labelled, 3 unreadable",
    )
    assert tracked(job)[1][0].data.metrics == {"images/labelled": 80, "images/unreadable": 3}
    write_report([run], Location.of("report"))
    counts = pd.read_csv("report/labels-predict.csv").set_index("Label")["Images"]
    assert counts[counts > 0].to_dict() == rows["label"].value_counts().to_dict()


class _DiesAfterOnePart(ThisProcess):
    def executor(self, job):
        whole = super().executor(job)

        class Dying:
            def label(self, work, parts):
                yield from whole.label(work, parts[:1])
                raise OSError("the disk is full")

        return Dying()


def test_it_resumes_and_mends_without_repeating_whole_parts(job_of, run_here):
    expected, job = rows_of(run_here(job_of("name=unbroken"))), job_of()
    with pytest.raises(ReapError, match="disk is full"):
        run_here(job, _DiesAfterOnePart())
    run = RunFolder.of(job)
    before = parts_of(run)
    assert len(before) == 1 and glance_at(run).state == "failed"
    for damaged in (None, "predictions/part-000001.parquet", "run.json", "unreadable.csv"):
        if damaged:
            (run / damaged).write_bytes((run / damaged).read_bytes()[:-9])
            before.pop(damaged.rpartition("/")[2], None)
        run_here(job)
        pd.testing.assert_frame_equal(rows_of(run), expected)
        assert parts_of(run).items() >= before.items() and run.state == "finished"
        before = parts_of(run)


class _LosesAFolder(ThisProcess):
    """It is away while the first `parts` are labelled."""

    def __init__(self, folder, parts):
        self.folder, self.parts = folder, parts

    def executor(self, job):
        whole, platform = super().executor(job), self

        class Losing:
            def label(self, work, parts):
                away, platform.parts = platform.parts, 0
                platform.folder.rename("away")
                yield from whole.label(work, parts[:away])
                if away < len(parts):
                    Path("away").rename(platform.folder)
                yield from whole.label(work, parts[away:])

        return Losing()


@pytest.mark.parametrize(("parts_away", "rows_at_first"), [(2, 80), (3, 60)])
def test_a_folder_that_was_away_loses_no_rows(photos, job_of, run_here, parts_away, rows_at_first):
    expected, folder = rows_of(run_here(job_of("name=unbroken"))), photos / "class11"
    assert len(rows_of(run_here(job_of(), _LosesAFolder(folder, parts_away)))) == rows_at_first
    if not folder.exists():
        Path("away").rename(folder)
    run = run_here(job_of())
    pd.testing.assert_frame_equal(rows_of(run), expected)
    assert run.results.predictions.unreadable == 0


def test_other_images_or_another_classifier_are_never_mixed_in(
    world, classifier, photos, job_of, run_here
):
    job = job_of(f"predict.classifier={shutil.copytree(classifier, 'mine')}")
    run = run_here(job)
    shutil.rmtree(photos / "class10")
    with pytest.raises(InputError, match="the images of photos changed"):
        run_here(job)
    (run / "run.json").delete()  # so nothing but the parts says what they were made from
    assert list(rows_of(run_here(job))["path"].str[7:14].unique()) == [
        f"class{label}" for label in (11, 12, 40)
    ]
    assert len(rows_of(run)) == 60
    shutil.rmtree("mine")
    adapt(world / "source", world / "tiny.safetensors", folds=0).save("mine")
    with pytest.raises(InputError, match="the weights of the classifier changed"):
        run_here(job)


def test_a_pack_and_a_single_file_get_the_labels_of_their_images(photos, job_of, run_here):
    write_pack(open_images(photos), Location.of("pack"))
    job = job_of("predict.images=[pack, photos, photos/class10/10-0.png]")
    rows = rows_of(run_here(job))
    assert len(rows) == 161
    packed, loose = (rows[start : start + 80].sort_values("path") for start in (0, 80))
    assert [path.replace("pack", "photos") for path in packed["path"]] == list(loose["path"])
    assert list(packed["confidence"]) == pytest.approx(list(loose["confidence"]), abs=1e-5)
    lines = dict(plan_lines(preflight(job, ThisProcess())))
    assert "class10" in lines["Classifier"] and "Episodes" not in lines


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("predict.images=[]", "Set predict.classifier"),
        ("predict.images=fotos", "does not exist"),
        ("predict.images=photos/empty", r"Found no images.*\.cr2"),
        ("predict.classifier=photos", "reap adapt"),
        ("storage=photos/runs", "its own files"),
        ("predict.images=photos/broken", "No file could be read"),
    ],
)
def test_bad_input_is_explained(photos, job_of, run_here, override, message):
    write(photos / "empty" / "a.cr2", b"raw")
    write(photos / "broken" / "a.png", b"junk")
    with pytest.raises(InputError, match=message):
        run_here(job_of(override))


def test_keys_of_other_kinds_get_a_warning():
    def warnings(name, *overrides):
        return json.dumps(unused_key_warnings(own_keys(name, overrides), load_job(name, overrides)))

    assert "as it was saved" in warnings("predict", "backbone.image_size=64")
    assert "kind=predict" in warnings("evaluate", "predict.top=2")
    assert warnings("predict", "predict.top=2", "eval.precision=float32", "data.root=/x") == "[]"


def test_parts_fill_a_cluster_but_stay_small():
    assert [portion_size(count) for count in (1, 10_000, 10**8)] == [32, 128, 1024]


def test_labels_below_a_confidence_are_withheld_and_counted(job_of, run_here):
    run = run_here(job_of("predict.min_confidence=0.9"))
    rows, counts = rows_of(run), run.results.predictions
    assert list(rows.label == "") == list(rows.confidence < 0.9)
    assert 0 < counts.withheld == (rows.label == "").sum() == 80 - counts.labelled < 80
