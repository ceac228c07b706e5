import pytest

from reap_ray.common.errors import InputError
from reap_ray.config.yaml_text import dump_yaml, parse_yaml, read_yaml
from tests.support import write

NAMES = ["007", "08", "0o7", "0x1F", "2024_01", "2024-01-31", "1:30", "no", "=", ".nan", "-_"]


@pytest.mark.parametrize("name", NAMES)
def test_names_that_resemble_other_things_stay_text(name):
    assert parse_yaml(f"{name}: [{name}]", "job") == {name: [name]}


def test_numbers_switches_and_merges():
    text = "a: &a {rate: 1e-5, n: -3}\nb: {<<: *a, n: 4}\nc: [true, ~]\n5: {<<: *a}"
    assert parse_yaml(text, "job") == {
        "a": {"rate": 1e-5, "n": -3},
        "b": {"rate": 1e-5, "n": 4},
        "c": [True, None],
        "5": {"rate": 1e-5, "n": -3},
    }


def test_what_is_dumped_reads_back_in_its_order():
    values = {"z": [*NAMES, "1e5", "12", "null", "", "猫", "a #b: c" * 30], "a": [1e-5, 1e22, None]}
    again = parse_yaml(dump_yaml(values), "job")
    assert again == values and list(again) == ["z", "a"]


@pytest.mark.parametrize(
    "text", ["a: 1\nb: secret\nb: 3", "a: &a {x: 1}\nc:\n  {<<: *a, b: 1, b: 2}", "a:\nb:\n'b':"]
)
def test_a_repeated_key_is_named_with_its_line(text):
    with pytest.raises(InputError, match=r"^job, line 3: the key 'b' appears twice\. Fix"):
        parse_yaml(text, "job")


@pytest.mark.parametrize("text", ["a: !!bool x", "a: \0", "%YAML 1.9\n---\na: 1", "a: *b", "a: 'b"])
def test_broken_yaml_is_an_input_error(text):
    with pytest.raises(InputError, match="YAML"):
        parse_yaml(text, "job")


def test_only_unicode_is_read(tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file = write(tmp_path / "j.yaml", "name: кошка 猫".encode(encoding))
        assert read_yaml(file) == {"name": "кошка 猫"}
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_yaml(write(tmp_path / "j.yaml", "name: кошка!".encode("cp1251")))
