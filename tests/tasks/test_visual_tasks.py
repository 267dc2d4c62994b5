import collections
import itertools
import logging
import random
import statistics

import numpy as np
import pytest
from PIL import Image

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.tasks.data import load_problems, sources
from jaxreflect.tasks.data.generated import VISUAL
from jaxreflect.tasks.graders import GRADERS, SandboxConfig, visual
from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.verifiers import load_verifier
from jaxreflect.tasks.vision import pieces, wording
from jaxreflect.tasks.vision.drawing import PAINTS
from jaxreflect.tasks.vision.pictures import Folder


def verdict(verifier, answer, text, question="?", **columns):
    problem = Problem("p", question, answer, columns=columns)
    GRADERS[verifier].check(problem, SandboxConfig())
    return GRADERS[verifier].grade(text, problem, SandboxConfig())


def scores(verifier, answer, texts, **fields):
    return np.array([verdict(verifier, answer, text, **fields).score for text in texts])


def tagged(*answers):
    return [f"<answer>{answer}</answer>" for answer in answers]


def near(values):
    return pytest.approx(values, abs=1e-4)


def standardised(rewards):
    return (rewards - rewards.mean()) / rewards.std(ddof=1)


def pixels(problem):
    return [np.asarray(images.pixels_of(key)).astype(int) for key in images.keys_in(problem.question)]


def numbers(text):
    return [int(part) for part in text.removeprefix("click").split(",")]


def noise(rng, mean=128, size=(48, 40)):
    return Image.fromarray(np.clip(rng.normal(mean, 30, (*size, 3)), 0, 255).astype(np.uint8))


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(5):
        noise(rng).save(tmp_path / f"{index}.png")
    return tmp_path


def test_jigsaw_pays_as_its_paper():
    truth = "1,2,3,4,5,6,7,8,9"
    rewards = scores("jigsaw", truth, [*tagged(truth, "2,1,3,4,5,6,7,8,9", "1,1,3,4,5,6,7,8,9"), truth])
    assert 1.2 * rewards == near([1.2, 0.3556, 0.2, 0])
    assert standardised(rewards) == near([1.4419, -0.1579, -0.4526, -0.8314])
    assert 1.2 * scores("jigsaw", "1,2,3,4", tagged("2,1,3,4")) == near([0.2])  # Four pieces get no partial credit.
    looping = "<think>\n" + "this line of seven words is repeated\n" * 4 + f"</think><answer>{truth}</answer>"
    assert 1.2 * scores("jigsaw", truth, [looping]) == near([0.7])


def test_spatial_ssrl_pays_as_its_paper():
    replies = [*tagged("3,Vertical", "2, vertical"), "So <answer>3, vertical</answer>", "3"]
    rewards = scores("spatial_ssrl", "3, vertical", replies)
    assert rewards == near([1, 0.1, 0.9, 0])
    assert standardised(rewards) == near([0.9564, -0.7651, 0.7651, -0.9564])


def test_video_ssr_pays_as_its_paper():
    assert scores("video_ssr", "2, 6", tagged("4, 8", "6, 2", "4, 4", "2"), kind="grounding") == near([1 / 3, 0, 0, 0])
    assert scores("video_ssr", "2, 2, 2", tagged("2, 3, 5", "2, 2"), kind="counting") == near([0.5, 0])
    orders = tagged("2 1 3 4 5 6", "6 5 4 3 2 1", "1 1 3 4 5 6")
    assert scores("video_ssr", "1, 2, 3, 4, 5, 6", orders, kind="order") == near([0.8889, 0, 0])
    chance = statistics.mean(visual.near_places(order, range(6)) for order in itertools.permutations(range(6)))
    assert chance == near(0.3519)


def test_viss_r1_pays_as_its_paper():
    pairs = [("90", "top left"), ("0", "top left"), ("90", "top right"), ("0", "top right")]
    replies = [f"<transform>{transform}</transform> <answer>{answer}</answer>" for transform, answer in pairs]
    rewards = scores("viss_r1", "top left", replies, transform="90")
    assert 2.5 * rewards == near([2.5, 2, 1.5, 1])
    assert standardised(rewards) == near([1.1619, 0.3873, -0.3873, -1.1619])


def test_ui_shift_pays_as_its_paper():
    replies = [*tagged("click 12, 15", "click(30, 20)", "click 31, 15"), "hm"]
    rewards = scores("ui_shift", "click 10, 10, 30, 20", replies)
    assert 2 * rewards == near([2, 2, 1, 0])
    assert standardised(rewards) == near([0.7833, 0.7833, -0.2611, -1.3056])
    assert 2 * scores("ui_shift", "scroll up", tagged("Scroll up", "scroll down", "back")) == near([2, 1, 1])


def test_click_pays_as_its_paper_and_only_a_hit_is_right():
    verdicts = [verdict("click", "20, 20, 40, 40", text) for text in tagged("30, 30", "60, 30", "100, 100", "41, 30")]
    assert [2 * it.score - 1 for it in verdicts[:3]] == near([2, 0.9082, 0])
    assert [it.correct for it in verdicts] == [True, False, False, False]
    assert verdict("click", "20, 20, 40, 40", "<answer>40, 40</answer>").correct


@pytest.mark.parametrize(
    ("question", "text", "is_right"),
    [
        ("?", "<think>Perhaps <answer>1, 2</answer></think> <answer>2, 1</answer>\n", True),
        ("?", "<answer>1, 2</answer><answer>2, 1</answer>", False),
        ("?", "<answer>2, 1 or 1, 2</answer>", False),
        ("?", "<think><answer>2, 1</answer>", False),
        ("?", "<answer>" + "9" * 5000 + "</answer>", False),
        (wording.THINK_FIRST, "<answer>2, 1</answer>", False),
        (wording.THINK_FIRST, "<think>The sky is above.</think><answer>2, 1</answer>", True),
    ],
)
def test_a_reply_has_one_answer_and_reasons_if_asked(question, text, is_right):
    assert verdict("jigsaw", "2, 1", text, question).correct == is_right


@pytest.mark.parametrize(
    ("answer", "text", "score"),
    [
        ("red", " Red.", 1),
        ("red", "red or blue", 0),
        ("top left", "The circle is in the upper-left corner.", 1),
        ("3", "There are three.", 1),
        ("3", "13", 0),
        ("red circle, blue square", "A blue square and a red circle.", 1),
        ("red circle, blue square", "red circle, red square, blue circle", 0.4),
    ],
)
def test_shapes_reads_sentences_and_pays_no_hedge(answer, text, score):
    found = verdict("shapes", answer, text)
    assert found.score == near(score) and f" {answer}" not in found.feedback


@pytest.mark.parametrize(("task", "kind"), [(name, kind) for name, task in VISUAL.items() for kind in task.kinds])
def test_each_kind_is_seeded_and_its_reference_is_right(task, kind):
    spec = f"{task}:{kind}:size=2:side=32"
    problems, verifier = load_problems(spec), load_verifier(task)
    assert problems == load_problems(spec)
    assert not {it.prompt for it in problems} & {it.prompt for it in load_problems(spec, "test")}
    for problem in problems:
        verifier.check(problem)
    assert all(it.correct for it in verifier([Response(problem, problem.reference) for problem in problems]))


@pytest.mark.parametrize("kind", ["colour", "where", "count"])
def test_shapes_shows_its_answers_in_equal_shares_under_one_question(kind):
    problems = load_problems(f"shapes:{kind}:size=12:side=32")
    assert list(collections.Counter(problem.answer for problem in problems).values()) == [3] * 4
    assert len({images.replaced(problem.prompt, lambda key: "") for problem in problems}) == 1
    for problem in problems:
        [picture] = pixels(problem)
        inked = (picture.min(-1) < 128).reshape(2, 16, 2, 16).any((1, 3)).ravel()
        colour = next(name for name in wording.COLOURS if (picture == PAINTS[name]).all(-1).any())
        seen = {"colour": colour, "where": wording.QUADRANTS[inked.argmax()], "count": str(inked.sum())}
        assert seen[kind] == problem.answer


def test_the_control_moves_the_images_and_keeps_the_answers():
    true, control = (load_problems(f"shapes:where:size=64:side=16:shuffled={flag}") for flag in (False, True))
    assert [it.answer for it in true] == [it.answer for it in control]
    answer_of = {problem.prompt: problem.answer for problem in true}
    assert {problem.prompt for problem in control} == answer_of.keys()
    assert sum(answer_of[problem.prompt] == problem.answer for problem in control) < 26
    assert sources.test_split_of("shapes:where:size=64:shuffled=True") == "shapes:where:shuffled=True:test"


def test_a_jigsaws_answer_puts_the_picture_together(tmp_path):
    rows, columns = np.mgrid[:200, :200]
    for index in range(2):
        Image.fromarray(np.stack([rows, columns, 0 * rows + index], -1).astype(np.uint8)).save(
            tmp_path / f"{index}.png"
        )
    for problem in load_problems(f"jigsaw:pictures={tmp_path}:size=4:side=48"):
        means = np.array([pixels(problem)[number - 1].mean((0, 1)) for number in numbers(problem.answer)])
        assert (np.diff(means[:, 0].reshape(3, 3), axis=0) > 9).all()
        assert (np.diff(means[:, 1].reshape(3, 3), axis=1) > 9).all()


def test_a_video_keeps_the_order_of_its_frames_numbers(tmp_path):
    rng = np.random.default_rng(0)
    for video, frame in itertools.product("ab", range(12)):
        (tmp_path / video).mkdir(exist_ok=True)
        noise(rng, mean=40 + 15 * frame).save(tmp_path / video / f"frame_{frame}.png")
    for problem in load_problems(f"video_ssr:order:videos={tmp_path}:frames=4:clips=4:size=6:side=32"):
        assert (np.diff([pixels(problem)[number - 1].mean() for number in numbers(problem.answer)]) > 0).all()
    with pytest.raises(UserError, match="has 18 readable frames"):
        load_problems(f"video_ssr:videos={tmp_path}:frames=18")


def test_exactly_the_stretch_of_the_answer_is_altered(tmp_path):
    rng = np.random.default_rng(0)
    for video, still in {"a": noise(rng), "b": noise(rng)}.items():
        (tmp_path / video).mkdir()
        for frame in range(7):
            still.save(tmp_path / video / f"{frame}.png")
    for problem in load_problems(f"video_ssr:grounding:videos={tmp_path}:frames=7:size=8:side=32"):
        keys = images.keys_in(problem.question)
        assert [time for time, key in enumerate(keys) if key != statistics.mode(keys)] == [
            *range(*numbers(problem.answer))
        ]


def test_undoing_the_turn_puts_the_sky_above_and_the_dot_where_the_answer_says():
    for problem in load_problems("viss_r1:rotation:size=16:side=32"):
        picture = np.rot90(pixels(problem)[0], int(problem.columns["transform"]) // 90)
        assert picture[:8, :, 2].mean() > picture[-8:, :, 2].mean()
        white = (picture.min(-1) == 255).reshape(2, 16, 2, 16).sum((1, 3))
        assert wording.QUADRANTS[white.argmax()] == problem.answer


def test_the_named_button_and_the_changed_switch_lie_in_the_answers_box():
    for problem in load_problems("click:size=9:side=101"):
        left, top, right, bottom = numbers(problem.answer)
        colour = problem.question.partition("Click the ")[2].split()[0]
        assert tuple(pixels(problem)[0][(top + bottom) // 2, (left + right) // 2]) == PAINTS[colour]
    for problem in load_problems("ui_shift:switch:size=9:side=101"):
        rows, columns = np.nonzero(np.subtract(*pixels(problem)).any(-1))
        assert [columns.min(), rows.min(), columns.max(), rows.max()] == numbers(problem.answer)


def test_a_picture_and_its_copy_are_in_one_split(tmp_path):
    for index, copy in itertools.product(range(20), "ab"):
        Image.new("RGB", (16, 16), (index, 0, 0)).save(tmp_path / f"{copy}{index}.png")
    folders, rng = (
        [Folder(str(tmp_path), split, 16, False) for split in ("train", "validation", "test")],
        random.Random(0),
    )
    seen = [{folder.still(rng).getpixel((0, 0))[0] for _ in range(200)} for folder in folders]
    assert [*map(len, seen)] == [16, 2, 2] and set.union(*seen) == set(range(20))


def test_flat_crops_are_rejected(photos):
    for index in range(5):
        Image.new("RGB", (48, 48), (index, 0, 0)).save(photos / f"flat{index}.png")
    for problem in load_problems(f"jigsaw:pictures={photos}:grid=2:size=12:side=32"):
        assert min(patch.std((0, 1)).max() for patch in pixels(problem)) > 3
    assert not pieces.are_distinct([noise(np.random.default_rng(0))] * 2)
    for file in photos.glob("?.png"):
        file.unlink()
    with pytest.raises(UserError, match=r"the train pictures of .* are too flat"):
        load_problems(f"jigsaw:pictures={photos}:side=16")


def test_stray_and_broken_files_are_left_out_with_a_warning(photos, caplog):
    for name in ("notes.txt", ".DS_Store", "broken1.jpg", "broken2.jpg"):
        (photos / name).write_text(name)
    with caplog.at_level(logging.WARNING):
        assert len(load_problems(f"spatial_ssrl:order:pictures={photos}:size=30:side=16")) == 30
    assert "1 file(s), such as" in caplog.text and "notes.txt" in caplog.text
    assert ".jpg is damaged" in caplog.text


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("jigsaw:pictures={}/none", "is not a folder"),
        ("jigsaw:pictures=", "is not a folder"),
        ("jigsaw:videos={}", "holds 0 different video"),
        ("jigsaw:pictures={0}:videos={0}", "not both"),
        ("jigsaw:pictures={}:validation", "fewer than ten"),
        ("jigsaw:clips:frames=7", "multiple of 6"),
        ("jigsaw:depth", "kind or split of jigsaw"),
        ("shapes:pictures={}", "shapes:pictures"),
        ("click:grid=4", "click:grid"),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(spec, cause, photos):
    with pytest.raises(UserError, match=cause):
        load_problems(spec.format(photos))
