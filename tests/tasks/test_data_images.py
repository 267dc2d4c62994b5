"""Images in data, in the forms of TRL, verl and others."""

import base64
import csv
import gzip
import io
import json
import logging

import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.run.data_config import DataConfig
from jaxreflect.run.inference.prompts import read_prompts
from jaxreflect.run.problems import fingerprint, load_sets
from jaxreflect.run.settings import EvalConfig
from jaxreflect.tasks.data import Columns, large, load_problems, open_problems, pairs, pictures
from jaxreflect.tasks.data.rows import Rows, from_dicts
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.verifiers import GradingConfig, load_verifier
from jaxreflect.tasks.verifiers.config import JudgeConfig
from tests.helpers import write_jsonl

PICTURES = {name: Image.new("RGB", (8, 6), name) for name in ("red", "blue", "green")}
RED, BLUE, GREEN = map(images.image, PICTURES.values())
IMAGE, TEXT = {"type": "image"}, {"type": "text", "text": "Which?"}


def png(name):
    PICTURES[name].save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def uri(name):
    return "data:image/png;base64," + base64.b64encode(png(name)).decode()


def user(content):
    return [{"role": "user", "content": content}]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set" / "img").mkdir(parents=True)
    for name in PICTURES:
        (tmp_path / "set" / "img" / f"{name}.png").write_bytes(png(name))
    return tmp_path / "set"


def read(folder, *rows, **columns):
    write_jsonl(folder / "rows.jsonl", rows)
    return load_problems(folder / "rows.jsonl", columns=Columns(**columns))


def texts(problem):
    return [message["content"] for message in problem.messages]


R, B, G = (f"img/{name}.png" for name in PICTURES)
FORMS = [
    ({"prompt": "Which?", "image": R}, [f"{RED}Which?"]),
    ({"Question": "Which?", "Image": "img\\red.png"}, [f"{RED}Which?"]),
    ({"prompt": "<image>", "image": uri("red")}, [RED]),
    ({"prompt": "Which?", "image": uri("red").partition(",")[2]}, [f"{RED}Which?"]),
    ({"prompt": "Which?", "images": [R, B], "image": G}, [f"{RED}{BLUE}Which?"]),
    ({"prompt": [{"role": "system", "content": "S"}, *user("Which?")], "images": [R]}, ["S", f"{RED}Which?"]),
    ({"prompt": user([IMAGE, TEXT, IMAGE]), "images": [B, R]}, [f"{BLUE}Which?{RED}"]),
    ({"prompt": user([{**IMAGE, "image": G}, TEXT, IMAGE]), "images": [R]}, [f"{GREEN}Which?{RED}"]),
    ({"prompt": user([TEXT, {"type": "image_url", "image_url": {"url": uri("blue")}}])}, [f"Which?{BLUE}"]),
    ({"prompt": user([TEXT]), "image": {"path": R, "bytes": None}}, [f"{RED}Which?"]),
    ({"prompt": user("<image> or <image>?"), "images": [{"image": R}, {"path": B}]}, [f"{RED} or {BLUE}?"]),
    ({"prompt": user("<video>, <image>"), "videos": [{"video": [R, B]}], "images": [G]}, [f"{RED}{BLUE}, {GREEN}"]),
    ({"prompt": "<video> or <video>", "videos": [[R, B], [G]]}, [f"{RED}{BLUE} or {GREEN}"]),
    ({"prompt": user([{"type": "video"}, TEXT]), "video": [R, B]}, [f"{RED}{BLUE}Which?"]),
    ({"prompt": "<image>Is this a <video> element?", "image": R}, [f"{RED}Is this a <video> element?"]),
    (
        {"conversations": [{"from": "human", "value": "<image>\nA?"}, {"from": "gpt", "value": "B"}], "image": R},
        [f"{RED}\nA?"],
    ),
    ({"question": "Which?", "choices": ["x", "y"], "answer": "x", "image": R}, [f"{RED}Which?\nA. x\nB. y"]),
]


@pytest.mark.parametrize(("row", "expected"), FORMS)
def test_each_form_puts_its_images_in_their_places(folder, row, expected, caplog):
    (problem,) = read(folder, row)
    assert texts(problem) == expected
    assert "'image' looks like" in caplog.text if {"image", "images"} <= row.keys() else "looks like" not in caplog.text


def test_every_container_gives_the_same_problems(folder):
    datasets = pytest.importorskip("datasets")
    prompts, names = [user([IMAGE, TEXT]), user([TEXT]), user([TEXT, IMAGE])], [["red"], [], ["blue"]]

    def rows(given):
        return [{"prompt": prompt, "images": [*map(given, own)]} for prompt, own in zip(prompts, names, strict=True)]

    paths, stored = rows("img/{}.png".format), rows(lambda name: {"bytes": png(name), "path": "gone.png"})
    (folder / "a.jsonl.gz").write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in paths).encode()))
    with (folder / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("prompt", "images"), *(row.values() for row in paths)])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(stored), folder / "a.parquet")
    dataset = datasets.Dataset.from_list(stored).cast_column("images", datasets.List(datasets.Image()))
    dataset.save_to_disk(folder / "saved")
    sources = [folder / name for name in ("a.jsonl.gz", "a.csv", "a.parquet", "saved")]
    for source in [*sources, dataset, rows(PICTURES.get), rows(png), list(dataset)]:
        problems = load_problems(source)
        assert [problem.question for problem in problems] == [f"{RED}Which?", "Which?", f"Which?{BLUE}"]
        assert [problem.columns["images"] for problem in problems] == [[RED], [], [BLUE]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"image": R}, {"image": "img/gone.png"}], "line 2: in column 'image': Cannot read the image .*gone.png"),
        ([{"image": "rows.jsonl", "images": ["img/broken.png"]}], "line 1: .*broken.png is damaged"),
        ([{"image": "img/huge.png"}], "line 1: .*huge.png has 9000 x 9000 pixels"),
        ([{"image": R}, {"image": "http://127.0.0.1:1/a"}], "line 2: .*never fetched"),
        ([{"image": "http://127.0.0.1:1/a.png"}, {"image": R}], "line 1: .*never fetched"),
        ([{"prompt": "<image>", "image": "http://127.0.0.1:1/a.png"}], "line 1: .*never fetched"),
        ([{"prompt": user([{**IMAGE, "url": "http://127.0.0.1:1/a.png"}])}], "line 1: .*never fetched"),
        ([{"prompt": "", "image": R}], "line 1: the prompt, in column 'prompt', is empty"),
        ([{"image": "data:image/png;base64,a"}], "line 1: .*base64 text is damaged"),
        ([{"prompt": "<image>", "images": [R, B]}], r"line 1: .* 1 place\(s\) for images, but 2"),
        ([{"prompt": "<image>", "images": []}], r"line 1: .* 1 place\(s\) for images, but 0"),
        ([{"prompt": "<image>"}, {"image": R}], r"line 1: .* 1 place\(s\) for images, but 0"),
        ([{"prompt": user([IMAGE, TEXT])}], r"line 1: .* 1 place\(s\) for images, but 0"),
        ([{"prompt": "<video>", "videos": ["clip.mp4"]}], "line 1: .*'clip.mp4' must be a list of frames.*ffmpeg"),
        ([{"prompt": "<|im_start|>user\nWhich?", "image": R}], "line 1: .*rendered chat"),
    ],
)
def test_a_bad_image_is_refused_with_its_row(folder, rows, message):
    (folder / "img" / "broken.png").write_bytes(png("red")[:45])
    if "huge" in message:
        Image.new("1", (9000, 9000)).save(folder / "img" / "huge.png", compress_level=1)
    with pytest.raises(UserError, match=message), pictures.for_model(lambda: True):
        read(folder, *({"prompt": "Which?"} | row for row in rows))


@pytest.mark.parametrize(
    "value", ["python:3.12-slim", "ghcr.io/a/b.c", 17, "https://example.org/a.png", None, {"id": 1}]
)
def test_a_column_called_image_that_holds_none_stays_text_and_keeps_its_fingerprint(folder, value):
    row = {"prompt": "Run docker pull <name> and show a <video>.", "answer": "1", "image": value}
    assert read(folder, row) == read(folder, row, images=None) and read(folder, row)[0].columns == row


def test_the_column_can_be_named_or_switched_off(folder, caplog):
    row = {"prompt": "Which?", "image": "not/here.png", "file_name": R, "extra": {"right": B}}
    assert read(folder, row, images="file_name, extra.right")[0].prompt == f"{RED}{BLUE}Which?"
    caplog.clear()
    assert read(folder, row, images=None)[0].prompt == "Which?"
    assert "'file_name' looks like a part of the prompt" in caplog.text and "data.columns.images" in caplog.text
    with pytest.raises(UserError, match=r"data\.columns\.images=None"), pictures.for_model(lambda: True):
        read(folder, row)
    with pytest.raises(UserError, match="no column 'photo'"):
        read(folder, row, images="photo")


@pytest.mark.parametrize("column", [{"image": "gone.png"}, {"video": "intro.mp4"}])
def test_without_a_model_a_bad_image_that_no_prompt_asks_for_is_only_warned_of(folder, column, caplog):
    row = {"prompt": "2+2?", "answer": "4", **column}
    assert read(folder, row, row) == read(folder, row, row, images=None)
    assert caplog.text.count("read as text. A model that sees") == 1


def test_a_tag_without_pixels_is_warned_of(folder, caplog):
    read(folder, {"prompt": "<image:0123456789abcde>Which?"})
    assert "tag without its pixels" in caplog.text


def test_both_sides_of_a_preference_show_the_image(folder):
    def side(reply):
        return [*user([IMAGE, TEXT]), {"role": "assistant", "content": [{"type": "text", "text": reply}]}]

    sides = {"chosen": side("Red."), "rejected": side("Blue."), "images": [R]}
    for problem in read(folder, sides) + read(folder, sides | {"prompt": user([IMAGE, TEXT])}):
        chosen, rejected, _ = pairs.preference_of(problem)
        assert texts(chosen) == texts(rejected) == [f"{RED}Which?"]
        assert (chosen.solution, rejected.solution) == ("Red.", "Blue.")


@pytest.mark.parametrize("is_large", [False, True])
def test_pixels_count_in_the_fingerprint_and_in_what_is_held_out(folder, monkeypatch, caplog, is_large):
    monkeypatch.setattr(large, "ROWS", 2 if is_large else 100)
    lines = (f'{{"prompt": "Which?", "answer": 1.50, "image": "{path}"}}\n' for path in (R, B, R, B))
    (folder / "train.jsonl").write_text("".join(lines))
    write_jsonl(folder / "test.jsonl", [{"prompt": "Which?", "answer": "1", "image": G}])
    config = DataConfig(train=str(folder / "train.jsonl"))
    train, sets = load_sets(config, EvalConfig(problems=1))
    assert isinstance(train, large.LargeSet) == is_large and train[0].answer == "1.50"
    assert len(train) == 2 and train[0].prompt == train[1].prompt != sets["held_out"][0].prompt
    with caplog.at_level(logging.WARNING):
        load_sets(DataConfig(train=config.train, eval=str(folder / "test.jsonl")), EvalConfig(problems=1))
    assert "also occur" not in caplog.text

    before = fingerprint([open_problems(config.train, "train", Columns())])
    PICTURES["red"].save(folder / R, "BMP")
    assert fingerprint([open_problems(config.train, "train", Columns())]) == before
    Image.new("RGB", (8, 6), (254, 0, 0)).save(folder / R)
    assert fingerprint([open_problems(config.train, "train", Columns())]) != before


def test_rows_in_memory_carry_their_images_to_a_process_that_has_not_met_them(monkeypatch):
    rows = from_dicts([{"prompt": f"{RED} or?", "image": PICTURES["blue"]}], "rows")
    parts = [(part.name, part.read_bytes()) for part in rows.parts()]
    monkeypatch.setattr(images, "_readers", {})
    assert Rows.from_parts(parts[:1]) != rows  # So a copy that has lost them counts as damaged.
    (problem,) = load_problems(Rows.from_parts(parts))
    assert [picture.getpixel((0, 0)) for picture in problem.images] == [(0, 0, 255), (255, 0, 0)]


def test_generate_takes_content_lists_and_tags():
    picture = PICTURES["red"]
    for prompt in (f"{RED}Which?", [picture, "Which?"], [{**IMAGE, "image": picture}, TEXT], user([picture, TEXT])):
        (problem,), is_single = read_prompts(prompt)
        assert is_single and problem.question == f"{RED}Which?"
    assert [problem.question for problem in read_prompts([RED, BLUE])[0]] == [RED, BLUE]
    assert [problem.question for problem in read_prompts([[picture, "A"], "B"])[0]] == [f"{RED}A", "B"]
    with pytest.raises(UserError, match=r"prompts: .* 1 place\(s\) for images, but 0"):
        read_prompts(user([IMAGE, TEXT]))


def test_a_judge_behind_an_endpoint_is_refused_only_if_it_would_be_shown_the_image():
    def check(**judge):
        config = GradingConfig(judge=JudgeConfig(model="m", url="http://127.0.0.1:1/v1", **judge))
        load_verifier("judge", config).check(Problem("row 1", f"{RED}Which?", "red"))

    check(prompt="{reference} {response}")
    with pytest.raises(UserError, match="row 1 has an image"):
        check()
