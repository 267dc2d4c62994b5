import collections
import dataclasses
import itertools
import pickle
import random
from pathlib import Path

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import load_problems, sources
from jaxreflect.tasks.environments.keys import Keys
from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.puzzles import rules, walks
from jaxreflect.tasks.verifiers import load_verifier
from tests.helpers import write_jsonl

# Two right walks end at hen. A dead end of one place begins at cat, and a longer one at dog.
WALK = Problem("walk", "Roads: fox>owl fox>bee fox>dog dog>elk owl>cat owl>ram bee>ram ram>hen\nGo 3 from fox.")
LIST = Problem("list", "List 3 of fox owl bee cat. Avoid cat. Order bee fox. End with owl.")


def verdict(text, problem=WALK):
    return load_verifier("puzzles")([Response(problem, text)])[0]


def reply(lines, answer="hen"):
    return walks.written(lines.split(", "), answer)


def every_walk(roads, place, moves):
    if not moves:
        return [[]]
    return [[road, *rest] for road in roads if road.origin == place for rest in every_walk(roads, road[1], moves - 1)]


@pytest.mark.parametrize("options", ["easy", "medium", "hard", "traps=8", "moves=9:dead_ends=4:depth=4:traps=8"])
def test_a_map_has_several_right_walks_that_end_at_one_place_and_never_stand_still(options):
    for problem in load_problems(f"puzzles:{options}:size=40"):
        puzzle = walks.read(problem.question)
        right = every_walk(puzzle.roads, puzzle.start, puzzle.moves)
        assert len(right) > 1 and {walk[-1].destination for walk in right} == {problem.answer}
        assert all(road.origin != road.destination for road in puzzle.roads)
        assert verdict(problem.solution, problem).correct
        assert all(verdict(walks.written(walk, problem.answer), problem).correct for walk in right[:4])
        assert problem.answer not in problem.columns["hint"].replace(".", "").split()
        assert {*walks.read(problem.columns["paraphrase"]).roads} == {*puzzle.roads}


def test_going_to_the_place_with_the_most_exits_does_not_solve_the_medium_tier():
    solved = []
    for problem in load_problems("puzzles:size=200"):
        puzzle = walks.read(problem.question)
        walk, here = [], puzzle.start
        while len(walk) < puzzle.moves and puzzle.exits[here]:
            walk.append(walks.Road(here, here := max(puzzle.exits[here], key=lambda to: len(puzzle.exits[to]))))
        solved.append(puzzle.first_mistake(walk) is None)
    assert sum(solved) / len(solved) < 0.85


def test_the_first_wrong_step_is_where_a_walk_leaves_every_right_one():
    rng = random.Random(0)
    for problem in load_problems("puzzles:size=200"):
        puzzle, walk = walks.read(problem.question), []
        for _ in range(puzzle.moves):
            here = walk[-1].destination if walk else puzzle.start
            walk.append(walks.Road(here, rng.choice(puzzle.exits[here] or list(puzzle.exits))))
        right = every_walk(puzzle.roads, puzzle.start, puzzle.moves)
        sound = sum(any(other[:count] == walk[:count] for other in right) for count in range(1, len(walk) + 1))
        found = verdict(walks.written(walk, walk[-1].destination), problem)
        assert found.feedback.startswith("Correct." if sound == len(walk) else f"Step {sound + 1} is wrong.")
        assert problem.answer not in found.feedback.replace(".", "").split()


@pytest.mark.parametrize(
    ("text", "feedback", "marked", "label"),
    [
        (reply("fox>bee, bee>ram, ram>hen"), "Correct.", " fox>bee\n", "far"),
        (reply("fox>dog, wait fox>owl, owl>ram, ram>hen"), "Correct.", " wait fox>owl\n", "far"),
        (reply("fox>dog, dog>elk, elk>hen"), "Step 1 is wrong. Avoid dog.", " fox>dog\n", "far"),
        (reply("fox>owl, owl>cat, cat>hen"), "Step 2 is wrong. Avoid cat.", " owl>cat\n", "near"),
        (reply("fox>ram, ram>hen, hen>hen"), "Step 1 is wrong.", " fox>ram\n", "road"),
        (reply("fox>owl, bee>ram, ram>hen"), "Step 2 is wrong.", " bee>ram\n", "road"),
        (reply("fox>owl, owl>ram owl>cat, ram>hen"), "Step 2 is wrong.", " owl>ram owl>cat\n", "road"),
        (reply("fox>owl, owl>ram, ram>hen, hen>fox"), "Wrong.", " hen>fox\n", "ending"),
        (reply("fox>owl, owl>ram, ram>hen", "ram"), "Wrong.", "</think><answer> ram</answer>", "ending"),
    ],
)
def test_the_verifier_names_and_marks_the_decisive_step(text, feedback, marked, label):
    found = verdict(text)
    [mark] = found.marks
    assert (found.feedback, text[mark.start : mark.end], mark.label) == (feedback, marked, label)
    assert found.correct == (feedback == "Correct.")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<answer> hen</answer>",
        reply("fox>owl, owl>ram"),
        reply("fox>owl, owl>ram, ram>hen", "hen elk"),
        reply("fox>owl, owl>ram, ram>hen") + " or elk",
        reply("fox>owl, owl>ram, ram>hen") + " or Elk",
        reply("fox>owl, owl>ram, ram>hen") + "<answer> elk</answer>",
        reply("fox>owl, owl>ram, ram>hen") + "<answer>",
        reply("fox>owl, owl>ram, ram>hen") + reply("fox>dog, dog>elk, elk>hen"),
    ],
)
def test_a_short_walk_or_a_second_answer_earns_nothing(text):
    assert verdict(text).score == 0


def test_only_the_last_of_two_attempts_counts():
    text = reply("fox>dog, dog>elk, elk>cat", "cat") + "<reflection>Wrong. Avoid dog.</reflection>"
    assert verdict(text + reply("fox>owl, owl>ram, ram>hen")).correct


def test_a_note_after_the_question_adds_no_road_and_no_rule():
    noted = dataclasses.replace(WALK, prompt=f"{WALK.prompt}\n\nSolution: {reply('fox>dog, dog>elk, elk>hen')}")
    assert not verdict(reply("fox>dog, dog>elk, elk>hen"), noted).correct
    noted = dataclasses.replace(LIST, prompt=f"{LIST.prompt}\n\nHint: Avoid fox.")
    assert verdict("<answer> bee fox owl</answer>", noted).correct


def test_of_all_lists_only_those_that_keep_every_rule_are_right():
    lists = [" ".join(words) for n in (2, 3, 4) for words in itertools.product(("fox", "owl", "bee", "cat"), repeat=n)]
    assert [words for words in lists if verdict(f"<answer> {words}</answer>", LIST).correct] == ["bee fox owl"]
    assert verdict("<answer> fox bee owl</answer>", LIST).feedback == "Wrong. Order bee fox."
    for problem in load_problems("puzzles:rules=5:size=50"):
        assert verdict(problem.solution, problem).correct and len(problem.columns["rubric"]) == 5


def test_no_option_puts_a_map_into_two_splits():
    def maps(spec):
        return {frozenset(walks.read(problem.question).roads) for problem in load_problems(spec)}

    tiny = "puzzles:moves=2:dead_ends=0:size=300"
    assert not maps(f"{tiny}:train") & (maps(f"{tiny}:test") | maps(f"{tiny}:validation"))
    assert sources.test_split_of("puzzles:hard:train:size=9") == "puzzles:hard:test"


def test_traps_lie_only_in_dead_ends():
    counts = collections.Counter()
    for problem in load_problems("puzzles:traps=4:size=50"):
        puzzle = walks.read(problem.question)
        right = every_walk(puzzle.roads, puzzle.start, puzzle.moves)
        assert not {place for walk in right for road in walk for place in road} & {*rules.WORDS[:4]}
        counts.update(puzzle.exits.keys() & {*rules.WORDS[:4]})
    assert len(counts) == 4 and min(counts.values()) > 30


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("puzzles:hrad", "hard"),
        ("puzzles:lists:rules=None", "needs a number"),
        ("puzzles:easy:hard", "2 tiers"),
        ("puzzles:lists:moves=3", "no moves"),
        ("puzzles:moves=1", "moves"),
        ("puzzles:steps=3", "steps"),
    ],
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(UserError, match=message):
        load_problems(spec)


@pytest.mark.parametrize(
    ("question", "message"), [("2 + 2?", "no problem of"), ("Roads: a>b\nGo 2 from a.", "no walk")]
)
def test_the_verifier_refuses_what_cannot_be_solved(question, message):
    with pytest.raises(UserError, match=message):
        load_verifier("puzzles").check(Problem("mine", question))


def test_a_users_own_folder_called_puzzles_still_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("puzzles").mkdir()
    write_jsonl(Path("puzzles/train.jsonl"), [{"question": "2 + 2?", "answer": "4"}])
    assert [problem.answer for problem in load_problems("puzzles")] == ["4"]


def test_a_levels_keys_are_its_own_and_hold_in_every_room():
    opened = collections.Counter()
    for seed in range(200):
        game, outcomes = Keys(), {}
        step = game.reset(seed, WALK)
        while not step.done:
            before, doors = pickle.dumps(game), step.observation.split()[-3:]
            tried = {door: pickle.loads(before).step(f"Use {door}").observation.startswith("Correct") for door in doors}
            assert sum(tried.values()) == 1 and all(
                outcomes.setdefault(d, opens) == opens for d, opens in tried.items()
            )
            step = game.step(f"Use {max(tried, key=tried.get)}")
            assert step.reward == step.done
        opened.update(outcomes.items())
    assert all(opened[word, True] and opened[word, False] for word in rules.WORDS)


def test_naming_several_doors_or_one_that_is_not_there_is_invalid():
    game = Keys()
    doors = game.reset(0, WALK).observation.split()[1:]
    absent = next(word for word in rules.WORDS if word not in doors)
    for action in (f"Use {' '.join(doors)}", f"Use {absent}", ""):
        assert not game.step(action).valid and len(game.ahead) == 4
