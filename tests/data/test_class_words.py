"""From class names, and tables of descriptions, to the texts that a tower reads."""

import pytest
from openpyxl import Workbook

from reap_ray import InputError
from reap_ray.data.descriptions import read_descriptions
from reap_ray.data.prompts import prompts_of
from tests.support import write

CODES, DESCRIBED = ["007", "B", "nv"], {"007": "a spy, armed", "nv": "a café-au-lait spot"}


def texts(classes, about="{}", **options):
    return [text for (text,) in prompts_of(classes, about, **options).by_class]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["brown_bread", "burr-cell", "SeaLake"], ["brown bread", "burr cell", "sea lake"]),
        (["001.Black_Tern", "002.Crow"], ["black tern", "crow"]),
        (["10-speed", "4-door"], ["10 speed", "4-door"]),
        (["20_limit", "30_limit"], ["20 limit", "30 limit"]),
        (["7", "x-ray", "iPhone", "_", "猫", "{x}"], ["7", "x-ray", "iphone", "_", "猫", "{x}"]),
    ],
)
def test_names_are_spelt_as_words(names, words):
    assert texts(names) == words


def test_a_target_has_its_own_words_unless_the_user_gives_some():
    isic = ["AKIEC", "BCC", "BKL", "DF", "MEL"]
    assert texts(isic, None)[-1] == "a dermoscopy image of melanoma"
    assert texts(isic, "{}!", descriptions={"DF": "A lump"})[-2:] == ["a lump!", "melanoma!"]
    assert prompts_of(["Forest", "River"]).about is None
    crops = ["Apple___Apple_scab", "Pepper,_bell___healthy", "Corn_(maize)___Common_rust_"]
    assert texts([*crops, "a___b", "c___d"])[:3] == [
        "an apple leaf with scab",
        "a healthy bell pepper leaf",
        "a corn leaf with common rust",
    ]


@pytest.mark.parametrize(
    "content",
    [
        'class,description\n007,"a spy, armed"\nnv,a café-au-lait spot\n'.encode(),
        "\ufeff7;a spy, armed\r\nB;\r\n\r\n nv ;a café-au-lait spot\r\n".encode(),
        "Code\tMeaning\n007\ta spy, armed\nnv\ta café-au-lait spot\n".encode("utf-16"),
        'n,Description,code\n1,"a spy, armed",007\n2,a café-au-lait spot,nv\n'.encode(),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    assert read_descriptions(str(write(tmp_path / "d.csv", content)), CODES) == DESCRIBED


def test_titles_and_classes_decide_how_a_table_is_cut(tmp_path):
    indexed = write(tmp_path / "a.csv", "id,class,description\n0,1,cat\n1,0,dog\n")
    assert read_descriptions(str(indexed), ["0", "1"]) == {"1": "cat", "0": "dog"}
    listed = write(tmp_path / "b.csv", "0,red; dry\n1,pale; wet\n")
    assert read_descriptions(str(listed), ["0", "1"]) == {"0": "red; dry", "1": "pale; wet"}


def test_a_workbook_and_a_mapping(tmp_path):
    book = Workbook()
    for row in (["class", "description"], [7, DESCRIBED["007"]], ["nv", DESCRIBED["nv"]]):
        book.active.append(row)
    book.save(tmp_path / "d.xlsx")
    assert read_descriptions(str(tmp_path / "d.xlsx"), CODES) == DESCRIBED
    assert read_descriptions(DESCRIBED, CODES) == DESCRIBED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "describes none of the classes"),
        ("cat,a cat\n", "describes none of the classes"),
        ("class,description\n007,a spy, armed\n", "Put quotes"),
        ("007,a spy, armed\nnv,a spot\n", "Put quotes"),
        ("0O7,a spy\nnv,a spot\n", "'0O7', which is no class here"),
        ("class,description\n007,\n", "describes none of the classes"),
        ("id,code,description\nB,nv,a spot\n", "Title two of them"),
        ("007,a spy\nvn,a spot\n", "'vn', which is no class here"),
        ("007,a spy\n007,a spot\n", "twice"),
        ('007,"a spy\nnv,a spot\n', "unclosed quote"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_descriptions(str(write(tmp_path / "d.csv", content)), CODES)
