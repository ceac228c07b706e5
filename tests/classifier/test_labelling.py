"""`reap suggest` and `reap audit`. tests/cluster/test_labeller.py drives their page."""

import csv
import io
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from reap_ray import InputError, adapt, open_images
from reap_ray.classifier.labelling import auditing, suggesting
from reap_ray.classifier.labelling.covering import covering
from reap_ray.features.parts import Features
from tests.cli.test_commands import invoke
from tests.data.scans import dicom
from tests.support import picture, task_of, write, write_classes


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rows(world):
    def rows(*words):
        weights = [] if "--classifier" in words else ["--weights", world / "tiny.safetensors"]
        return list(csv.DictReader(io.StringIO(invoke(*words, *weights))))

    return rows


def write_pool(counts):
    for label, count in counts.items():
        for n in range(count):
            write(Path(f"pool/{label}-{n}.png"), picture(label, n, noise=20))


def classes_of(rows):
    return [Path(row["path"]).name.split("-")[0] for row in rows]


def clusters(sizes):
    generator = torch.Generator().manual_seed(0)
    labels = torch.repeat_interleave(torch.tensor(sizes))
    labels = labels[torch.randperm(len(labels), generator=generator)]
    centres = torch.randn(len(sizes), 32, generator=generator)
    return centres[labels] + 0.2 * torch.randn(len(labels), 32, generator=generator), labels


def test_each_kind_of_image_gets_one_and_the_commonest_comes_first():
    points, labels = clusters([10, 120, 20, 40])
    chosen = covering(iter([Features.whole(points)]), len(points), 4)
    assert labels[chosen].tolist() == [1, 3, 2, 0]


def test_images_beyond_the_first_piece_count_too():
    points, labels = clusters([100, 40, 10])
    first = torch.cat(
        [torch.nonzero(labels == way)[:count, 0] for way, count in enumerate([1, 9, 9])]
    )
    pieces = [Features.whole(points[first]), Features.whole(points[labels == 0])]
    assert covering(iter(pieces), 119, 2)[0] == 0
    assert covering(iter(pieces[:1]), 19, 2)[0] != 0


def test_no_swap_would_cover_the_pool_better():
    points = torch.randn(60, 3, generator=torch.Generator().manual_seed(1))
    chosen = covering(iter([Features.whole(points)]), 60, 5)
    directions = torch.nn.functional.normalize(points - points.mean(dim=0))
    likeness = (directions @ directions.T - 1).exp()
    swaps = ([*chosen[:n], other, *chosen[n + 1 :]] for n in range(5) for other in range(60))
    best = max(likeness[each].amax(dim=0).sum() for each in swaps)
    assert float(likeness[chosen].amax(dim=0).sum()) == pytest.approx(float(best), abs=0.02)


def test_a_filled_table_is_read_from_anywhere_and_the_next_round_goes_on(rows, world, tmp_path):
    write_pool({1: 20, 2: 8, 3: 4, 4: 4})
    first = rows("suggest", "pool", "--count", 2)
    assert list(first[0]) == ["path", "label"] and not any(row["label"] for row in first)
    # As a spreadsheet of another country saves it.
    lines = [
        f"{row['path']};kind é{name}" for row, name in zip(first, classes_of(first), strict=True)
    ]
    table = write(
        tmp_path / "far/away/l.csv", "\r\n".join(["path;label", *lines]).encode("utf-8-sig")
    )
    adapt(table, world / "tiny.safetensors").save("model")
    second = rows("suggest", "pool", "--count", 2, "--classifier", "model", "--page", "p.html")
    assert sorted(classes_of(first + second)) == ["1", "2", "3", "4"]
    task = task_of("p.html")
    assert [card["path"] for card in task["cards"]] == [row["path"] for row in second]
    assert {card["guess"] for card in task["cards"]} <= set(task["classes"])
    rest = rows("suggest", "pool", "--count", 99, "--classifier", "model")
    assert len({row["path"] for row in first + rest}) == len(first + rest) == 36


def test_label_studio_can_label_the_suggestions(rows, world):
    write_pool({1: 4, 2: 4})
    chosen = rows("suggest", "pool", "--count", 4)
    uploads = [f"/data/upload/3/0a1b2c3d-{Path(row['path']).name}" for row in chosen]
    pairs = list(zip(uploads, classes_of(chosen), strict=True))
    results = [
        {"type": "choices", "from_name": "choice", "value": {"choices": [c]}} for _, c in pairs
    ]
    whole = [
        {"data": {"image": path}, "annotations": [{"result": [result]}]}
        for path, result in zip(uploads, results, strict=True)
    ]
    short = [
        {
            "annotation_id": n,
            "annotator": 1,
            "choice": name,
            "id": n,
            "image": path,
            "lead_time": n / 3,
        }
        for n, (path, name) in enumerate(pairs)
    ]
    lines = [",".join(short[0]), *(",".join(map(str, row.values())) for row in short)]
    exports = {"a.json": json.dumps(whole), "b.json": json.dumps(short), "c.csv": "\n".join(lines)}
    for name, text in exports.items():
        made = adapt(write(Path(name), text), world / "tiny.safetensors")
        assert made.details["images"] == Counter(classes_of(chosen))


def test_a_pool_in_pieces_is_cached_and_ignores_names_copies_and_bad_files(
    rows, monkeypatch, caplog
):
    monkeypatch.setattr(suggesting, "_LEAST_CANDIDATES", 16)
    write_pool({1: 15, 2: 15, 3: 15})
    before = rows("suggest", "pool", "--count", 3)
    assert sorted(classes_of(before)) == ["1", "2", "3"]
    shutil.copytree("pool", "pool/test")
    write(Path("pool/labels.csv"), "path,label\n1-0.png,a")
    write(Path("pool/bad.png"), b"")
    monkeypatch.setattr("reap_ray.features.featurizer.Featurizer.read", pytest.fail)
    assert rows("suggest", "pool", "--count", 3) == before and "bad.png" in caplog.text


def test_scans_without_an_extension_are_found_from_their_table(rows, tmp_path):
    for n in range(4):
        write(Path(f"scans/IM{n}"), dicom(np.asarray(picture(n, 0))[..., 0].astype(np.uint16) * 9))
    chosen = rows("suggest", "scans", "--count", 4)
    lines = [f"{row['path']},{'ab'[n % 2]}" for n, row in enumerate(chosen)]
    table = write(tmp_path / "home/downloads/l.csv", "\n".join(["path,label", *lines]))
    assert open_images(table).counts == {"a": 2, "b": 2}


def test_a_random_sample_is_unseen_and_gets_no_guesses(rows, world):
    adapt(write_classes(Path("pool"), [1, 2], 3), world / "tiny.safetensors").save("model")
    write_classes(Path("pool"), [1, 2], 5)
    drawn = rows(
        "suggest", "pool", "--count", 9, "--random", "--classifier", "model", "--page", "t.html"
    )
    assert sorted(Path(row["path"]).stem for row in drawn) == ["1-3", "1-4", "2-3", "2-4"]
    assert not any(card["guess"] for card in task_of("t.html")["cards"])
    assert "reap score model t.csv" in Path("t.html").read_text()


def test_the_pages_command_reads_the_table_as_the_pool_was_read(rows):
    for n in range(6):
        deep = np.asarray(picture(n % 2, n))[..., 0].astype(np.uint16) * (9 + n)
        write(Path("pool", ["train", "test"][n % 2], f"{n}.png"), Image.fromarray(deep))
    chosen = rows("suggest", "pool", "--count", 4, "--page", "p.html")
    path = re.search(r"reap adapt (\S+)", Path("p.html").read_text())[1]
    write(Path("p.csv"), "\n".join(["path,label", *(f"{row['path']},a" for row in chosen)]))
    digests = [open_images(each).table["digest"] for each in (path, "pool::split=all")]
    assert len(digests[0]) == 4 and set(digests[0]) < set(digests[1])


def test_several_rounds_are_audited_together(rows, tmp_path):
    files = sorted(write_classes(tmp_path / "set", [1, 2], 4).rglob("*.png"))
    for start in (0, 1):
        lines = [f"{file},{file.parent.name}" for file in files[start::2]]
        write(Path(f"labels/round{start}.csv"), "\n".join(["path,label", *lines]))
    assert len(rows("audit", "labels::table=all")) == 8


def test_bad_requests_name_the_fix(rows, world):
    adapt(write_classes(Path("pool"), [1, 2], 1), world / "tiny.safetensors").save("model")
    Path("empty").mkdir(), invoke("data", "pack", "pool", "pack")
    for words, message in {
        "suggest empty --count 1": "Found no images",
        "suggest pool::split=train --count 1": "only ::range= and ::bands=",
        "suggest pool/class01/1-0.png --count 1": "no folder of image files",
        "suggest pool --count 1 --page labels.csv": "names the file to write",
        "suggest pool --count 1 --classifier model": "already has every image",
        "suggest pool --count 1 --classifier model --weights other": "Leave out --weights",
        "suggest pool --count 1 --classifier model eval.views=flip": "Leave out eval.views",
        "audit pack --page p.html": "no files of their own",
        "audit pool": "two images of different",
        "audit pool eval.settings=finetune": "frozen features",
    }.items():
        with pytest.raises(InputError, match=message):
            rows(*words.split())


def test_wrong_labels_come_first_and_adapt_names_them(rows, world):
    write_classes(Path("set"), [1, 2, 3], 8)
    Path("set/class01/1-0.png").rename("set/class02/1-0.png")
    Path("set/class03/3-5.png").rename("set/class01/3-5.png")
    found = rows("audit", "set")
    assert list(found[0])[:3] == ["path", "label", "suggested"] and len(found) == 24
    assert {(Path(row["path"]).name, row["suggested"]) for row in found[:2]} == {
        ("1-0.png", "class01"),
        ("3-5.png", "class03"),
    }
    margins = [float(row["margin"]) for row in found]
    assert margins == sorted(margins) and margins[1] < 0 < margins[-1]
    printed = invoke("adapt", "set", "--weights", world / "tiny.safetensors", "--out", "model")
    assert "class02/1-0.png (class02) looks like class01" in printed


def blots(label, number):
    coarse = np.random.default_rng([label, number]).integers(-60, 60, (7, 7, 1))
    tint = np.random.default_rng(label).uniform(90, 165, 3)
    return Image.fromarray((coarse + tint).astype(np.uint8)).resize((80, 80), Image.BICUBIC)


def test_copies_in_two_classes_lead_and_the_table_is_read_as_it_is(world, caplog):
    for label, n in np.ndindex(3, 6):
        write(Path(f"set/c{label}/{n}.png"), blots(label, n))
    write(Path("set/c1/cropped.png"), blots(0, 0).crop((1, 1, 79, 79)))
    write(Path("set/c0/same.png"), blots(2, 0))
    write(Path("set/c1/own.png"), blots(1, 1).crop((2, 1, 78, 79)))
    write(Path("set/=alone/0.png"), blots(5, 0))
    printed = invoke("audit", "set::level=1", "--weights", world / "tiny.safetensors")
    found = {row["path"].partition("/set/")[2]: row for row in csv.DictReader(io.StringIO(printed))}
    assert set(list(found)[:2]) == {"c1/cropped.png", "c0/same.png"}
    assert found["c0/0.png"]["note"].endswith("cropped.png (c1)") and "c2/0.png" in caplog.text
    assert found["c0/0.png"]["suggested"] == found["c1/cropped.png"]["suggested"] == "c0"
    assert found["c1/own.png"]["note"].endswith("set/c1/1.png (c1)")
    assert sum("near copy" in row["note"] for row in found.values()) == 6
    assert (found["=alone/0.png"]["label"], found["=alone/0.png"]["margin"]) == ("'=alone", "")
    assert (
        open_images(write(Path("audit.csv"), printed)).counts == open_images("set::level=1").counts
    )


def test_an_audit_keeps_groups_and_states_its_limit(rows, monkeypatch):
    files = sorted(write_classes(Path("set"), [1, 2], 4).rglob("*.png"))
    lines = [f"{file},{file.parent.name},p{n // 2}" for n, file in enumerate(files)]
    write(Path("t.csv"), "\n".join(["path,label,patient", *lines]))
    found = rows("audit", "t.csv::group=patient", "--page", "fix.html")
    assert Counter(row["group"] for row in found) == {f"p{n}": 2 for n in range(4)}
    assert "fix.csv::group=group" in Path("fix.html").read_text()
    monkeypatch.setattr(auditing, "_MOST_IMAGES", 7)
    with pytest.raises(InputError, match="up to 7 images, and these are 8"):
        rows("audit", "set")


def test_a_folder_above_the_pool_that_bears_a_classs_name_makes_no_group(world, tmp_path):
    files = [write(tmp_path / f"glass/2024/{n}.png", picture(n % 2, n)) for n in range(6)]
    made = adapt(files, world / "tiny.safetensors", labels=["glass", "metal"] * 3)
    assert made.details["groups"] == {"glass": 3, "metal": 3}
