import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import timm
import torch
from safetensors.torch import save

from reap_ray import Classifier, InputError, adapt
from reap_ray.classifier.building.student import rows_to_fit
from reap_ray.common.location import Location
from reap_ray.config.loading import with_values
from reap_ray.config.unused_keys import unused_key_warnings
from reap_ray.jobs.checks.dry_run import plan_lines
from reap_ray.jobs.checks.preflight import preflight
from reap_ray.jobs.in_process import ThisProcess
from reap_ray.jobs.teaching.inputs import Teaching
from reap_ray.report.writing import print_summary, write_report
from reap_ray.runs.glance import glance_at
from reap_ray.runtime.submission import path_warnings
from tests.cli.test_commands import invoke
from tests.students import distil_job, write_numbered
from tests.support import picture, write
from tests.text_towers import NAMES

FROZEN = {"train.epochs": 0}


@pytest.fixture(scope="module")
def taught(school, run_here, tmp_path_factory):
    job = distil_job(school, tmp_path_factory.mktemp("runs"))
    return job, run_here(job)


@pytest.fixture
def make_job(school, tmp_path):
    return lambda changes=None: distil_job(school, tmp_path / "runs", changes)


def answers_of(run):
    return Classifier.load(run.classifier).probabilities([picture(n, 99) for n in range(4)])


def stamps(run):
    return [file.info().mtime_ns for file in (run / "predictions").children()]


def test_training_brings_the_student_closer_to_its_teacher(taught):
    made = taught[1].results.distillation
    assert made.kept == "trained" and made.divergence["trained"] < made.divergence["frozen"] / 1.5
    assert (made.lessons, made.agreement["trained"].images) == (108, 12)
    assert made.accuracy["val"]["trained"].percent >= 90
    assert made.images_per_second.student > 0 < made.images_per_second.teacher


def test_the_reported_figures_are_those_of_the_saved_classifiers(taught, school):
    job, run = taught
    made, teacher = run.results.distillation, Classifier.load(school / "teacher")
    student = Classifier.load(run.classifier)
    for name, classifier in (("teacher", teacher), ("trained", student)):
        assert classifier.score(school / "val").accuracy == made.accuracy["val"][name].percent
    held_out = Teaching.open(job).held_out
    files = [held_out.path(row) for row in range(len(held_out))]
    theirs, its = (each.probabilities(files) for each in (teacher, student))
    assert 100 * np.mean(theirs.argmax(1) == its.argmax(1)) == made.agreement["trained"].percent
    divergence = (theirs * np.log(theirs / its)).sum(axis=1).mean()
    assert divergence == pytest.approx(made.divergence["trained"], abs=1e-4)
    assert its.max(axis=1).mean() == pytest.approx(theirs.max(axis=1).mean(), abs=0.05)


def test_the_student_is_an_ordinary_classifier(taught, school, tmp_path):
    folder = str(taught[1].classifier)
    student = Classifier.load(folder)
    assert student.details["setting"] == "distilled" and student.details["calibrated"]
    assert student.predict([picture(2, 99, noise=40)])[0].label == "class2"
    with pytest.raises(InputError, match="made from every one of these images"):
        student.score(school / "few")
    page = tmp_path / "why.html"
    invoke("explain", folder, school / "val/class1/1-50.png", "--page", page)
    assert "This student learned" in page.read_text()
    with pytest.raises(InputError, match=r"is a run\. Give .*/distil/classifier"):
        Classifier.load(taught[1].location)
    with pytest.raises(InputError, match="Add to its teacher"):
        adapt(school / "val", add_to=folder)


def test_the_tracker_and_the_reports_show_the_figures(taught, tracked, capsys, tmp_path):
    job, run = taught
    made, metrics = run.results.distillation, tracked(job)[1][0].data.metrics
    assert metrics["agreement/student"] == made.agreement["trained"].percent
    assert metrics["accuracy/teacher"] == made.accuracy["val"]["teacher"].percent
    assert metrics["images_per_second/student"] and "train/agreement" in metrics
    assert glance_at(run).accuracy == metrics["accuracy/student"]
    print_summary([run])
    assert "Trained student (kept)" in capsys.readouterr().out
    assert b"Accuracy on val" in write_report([run], Location.of(tmp_path / "r")).read_bytes()


def test_a_training_that_does_harm_leaves_the_frozen_student(make_job, run_here):
    ruin = {"train": {"epochs": 2, "backbone_lr": 3.0, "weight_decay": 0.3}}
    run, untrained = run_here(make_job(ruin)), run_here(make_job(FROZEN | {"name": "untrained"}))
    assert run.results.distillation.kept == "frozen"
    assert list(untrained.results.distillation.agreement) == ["frozen"]
    assert np.array_equal(answers_of(run), answers_of(untrained))


def test_more_epochs_and_damage_cost_no_second_labelling(taught, run_here, tmp_path):
    job, first = taught
    shutil.copytree(job.storage, tmp_path / "runs")
    job = with_values(job, {"storage": str(tmp_path / "runs")})
    head = write(tmp_path / "runs/distil/classifier/head.safetensors", b"spoilt")
    own = write(head.with_name("model.onnx"), b"the user's")
    before = stamps(run := run_here(job))
    assert np.array_equal(answers_of(run), answers_of(first))
    run_here(with_values(job, {"train": {"epochs": 7, "schedule_epochs": 6}}))
    assert not np.array_equal(answers_of(run), answers_of(first))
    assert stamps(run) == before and own.exists()


def test_another_teacher_cannot_go_on_with_a_run(make_job, run_here, school, world, tmp_path):
    shutil.copytree(school / "teacher", teacher := tmp_path / "teacher")
    run_here(job := make_job(FROZEN | {"distil.teacher": str(teacher)}))
    shutil.rmtree(teacher)
    adapt(school / "few", world / "tiny.safetensors", settings={"eval.readout": "cls"}).save(
        teacher
    )
    with pytest.raises(InputError, match="the weights of the teacher changed"):
        run_here(job)


def test_no_lesson_is_a_copy_or_is_scored(make_job, school, tmp_path):
    pool = tmp_path / "all"
    for number, name in enumerate(["photos", "photos", "val", "few"]):
        shutil.copytree(school / name, pool / str(number))
    write(pool / "broken.png", b"not a picture")
    plain, mixed = (Teaching.open(make_job(k)) for k in ({}, {"distil.images": str(pool)}))
    assert mixed.lessons.fingerprint == plain.lessons.fingerprint
    assert mixed.held_out.fingerprint == plain.held_out.fingerprint
    assert not {*plain.lessons.table["digest"]} & {*plain.held_out.table["digest"]}


def test_a_pack_s_labels_are_not_used(make_job, school, tmp_path):
    invoke("data", "pack", write_numbered(tmp_path / "sorted", range(10, 40)), tmp_path / "pack")
    packed = Teaching.open(make_job({"distil.images": str(tmp_path / "pack")}))
    assert packed.lessons.fingerprint == Teaching.open(make_job()).lessons.fingerprint


def test_a_class_that_the_pool_lacks_is_learned_and_a_stranger_is_not(
    make_job, run_here, tmp_path, caplog
):
    pool = write_numbered(tmp_path / "three", range(10, 40), range(3), flat=True)
    run = run_here(make_job({"distil.images": str(pool), "eval.readout": "layers"}))
    assert "few unlabelled images of class3 (0)" in caplog.text
    marks = pq.read_table(str(run.marks)).to_pandas()
    assert marks[marks.image.str.startswith("class3")].student.mean() >= 0.8
    images = [picture(0, 99, noise=40), picture(9, 0).point(lambda level: level // 9)]
    answers = Classifier.load(run.classifier).predict(images, unknown=True)
    assert [answer.label for answer in answers] == ["class0", "unknown"]


def test_a_class_may_be_missing_when_the_teacher_s_images_have_gone(
    make_job, run_here, world, tmp_path
):
    few = write_numbered(tmp_path / "few", range(5))
    adapt(few, world / "tiny.safetensors").save(tmp_path / "teacher")
    shutil.rmtree(few)
    pool = write_numbered(tmp_path / "large", range(100, 200), [0, 2, 3], flat=True)
    given = {"teacher": str(tmp_path / "teacher"), "images": str(pool)}
    run = run_here(make_job(FROZEN | {"distil": given, "eval.readout": "layers"}))
    assert run.results.distillation.accuracy["val"]["frozen"].percent == 75


def test_a_teacher_of_names_alone_teaches_any_timm_model(make_job, run_here, siglip, tmp_path):
    teacher = adapt(None, siglip, classes=NAMES[:4], settings={"backbone.image_size": 32})
    teacher.save(tmp_path / "teacher")
    torch.manual_seed(0)
    weights = write(
        tmp_path / "net.safetensors", save(timm.create_model("test_resnet").state_dict())
    )
    changes = {
        "backbone": {"weights": str(weights), "architecture": "test_resnet"},
        "distil.teacher": str(tmp_path / "teacher"),
        "data.val": None,
        "train.epochs": 2,
    }
    run = run_here(make_job(changes))
    assert not Classifier.load(run.classifier).details["calibrated"]
    assert run.results.distillation.accuracy == {} and run.weights.exists()


def test_a_sweep_labels_once_and_keeps_the_best_student(make_job, run_here, capsys):
    run = run_here(make_job({"kind": "sweep", "sweep.grid": {"train.backbone_lr": [0, 3e-3]}}))
    trials = {trial.location.name: trial for trial in run.trials()}
    assert stamps(run) and not any((each / "predictions").exists() for each in trials.values())
    for trial in trials.values():
        made = trial.results.distillation
        assert trial.results.objective == pytest.approx(made.accuracy["val"][made.kept].percent)
    assert run.results.best == "backbone_lr=0.003"
    print_summary([run])
    assert "Trained student (kept)" in capsys.readouterr().out


def test_every_class_has_its_turn_in_a_large_pool():
    labels = np.repeat([0, 1, 2], [9000, 3000, 10])
    rows = rows_to_fit(np.eye(3)[labels])
    assert np.bincount(labels[rows]).tolist() == [2043, 2043, 10]


def test_check_names_the_teacher_and_submit_its_place(make_job):
    lines = dict(plan_lines(preflight(job := make_job(), ThisProcess())))
    assert "class0, class1" in lines["Teacher"] and lines["Training"].startswith("6 epoch(s) of 9")
    assert "Episodes" not in lines
    warnings = path_warnings(with_values(job, {"distil.teacher": "model"}))
    assert any(each.startswith("distil.teacher is relative") for each in warnings)
    assert "no episodes" in unused_key_warnings(["eval.ways"], make_job({"eval.ways": 3}))[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"distil.teacher": ""}, "Set distil.teacher to a folder"),
        ({"distil.teacher": "/nowhere"}, "has no classifier.json"),
        ({"distil.images": "fotos"}, "does not exist. Did you mean 'photos'"),
        ({"distil.images": "few"}, "0 different image.*Give at least 20"),
        ({"distil.images": "photos::bands=1"}, "Remove ::range= and ::bands="),
        ({"distil.images": "hf://nonsense"}, "Write hf://datasets/OWNER/NAME"),
        ({"train.batch_size": 200}, "108 images, fewer than one batch"),
        ({"method.name": "reap"}, "cannot learn from a teacher"),
        ({"kind": "source"}, "needs a teacher"),
        ({"train.select": "best"}, "set train.select=last"),
        ({"kind": "sweep", "sweep.grid": {"distil.images": ["a", "b"]}}, "the whole sweep"),
    ],
)
def test_bad_input_is_refused_before_any_work(make_job, changes, message):
    with pytest.raises(InputError, match=message):
        preflight(make_job(changes), ThisProcess())


def test_a_storage_among_the_images_is_refused(make_job, tmp_path):
    with pytest.raises(InputError, match=r"The storage .* lies inside"):
        Teaching.open(make_job({"distil.images": str(tmp_path)}))


def test_a_pool_of_one_class_is_refused(make_job, run_here, tmp_path):
    pool = write_numbered(tmp_path / "one", range(10, 40), [0], flat=True)
    with pytest.raises(InputError, match="calls every unlabelled image class0"):
        run_here(make_job({"distil.images": str(pool)}))
