import pytest
import torch

from reap_ray.common.devices import explain_out_of_memory
from reap_ray.common.draws import Draws
from reap_ray.common.errors import InputError, ReapError
from reap_ray.common.location import Location
from reap_ray.common.progress import Progress
from reap_ray.common.text import csv_line, redact, unguarded


def test_a_rows_draws_do_not_depend_on_its_batch():
    whole = Draws.for_rows(torch.arange(8), "seed").normal("a", 3, 5)
    assert torch.equal(Draws.for_rows(torch.tensor([5]), "seed").normal("a", 3, 5)[0], whole[5])


def test_draws_are_standard_normal_and_uncorrelated():
    draws = Draws.for_rows(torch.arange(400), 0)
    first, second = draws.normal("a", 1000), draws.normal("b", 1000)
    assert first.isfinite().all()
    assert abs(first.mean()) < 0.01 and abs(first.std() - 1) < 0.01
    assert abs(first.pow(4).mean() - 3) < 0.05
    for left, right in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs((left * right).mean()) < 0.01


@pytest.mark.parametrize(
    "text",
    [
        "s3://key:hunter2@bucket/runs",
        "s3://key:hun/ter2+hunter2@bucket/runs?scheme=http",
        "failed on postgresql+psycopg2://me:p@ss-hunter2@db:5432/mlflow today",
        "https://hunter2@host/x",
        "gs://bucket/x?access_token=hunter2&b=1",
        "postgresql://db/x?user=me&password=hunter2",
    ],
)
def test_credentials_are_hidden(text):
    assert "hunter2" not in redact(text)
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize("text", ["hf://datasets/a/b@main/x", "http://127.0.0.1:5000", "a@b.png"])
def test_other_text_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "'-1"])
def test_formulas_become_text(text):
    assert csv_line([text, -1]) == f"'{text},-1\n" and unguarded(f"'{text}") == text


def test_a_failed_write_keeps_the_old_file_and_leaves_no_litter(tmp_path):
    file = Location.of(tmp_path / "file")
    file.write_bytes(b"old")
    with pytest.raises(TypeError):
        file.write_bytes("not bytes")
    assert file.read_bytes() == b"old"
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_bad_uri_is_named_without_its_password():
    with pytest.raises(InputError, match=r"nosuch://\*\*\*@host") as caught:
        Location.of("nosuch://me:hunter2@host/x")
    assert "hunter2" not in str(caught.value)


def test_a_real_failed_allocation_names_the_setting():
    with pytest.raises(ReapError, match="Lower the_key"), explain_out_of_memory("the_key"):
        torch.empty(2**60, dtype=torch.uint8)


def test_progress_has_an_eta(caplog):
    Progress("Steps", 4, every_seconds=0).advance(note="loss 1")
    assert "Steps 1/4, loss 1, ETA 0m00s" in caplog.text
