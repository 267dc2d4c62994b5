"""The built-in environments against their cards' worked checks, in this process."""

import collections
import functools
import random
from fractions import Fraction

import numpy as np
import pytest

from jaxreflect import UserError
from jaxreflect.environments import Environment
from jaxreflect.methods import Problem
from jaxreflect.tasks.data import load_problems
from jaxreflect.tasks.environments import search, serving, tools
from jaxreflect.tasks.environments.serving import BUILT_IN, Move, Reset
from jaxreflect.tasks.graders import sandbox
from tests.helpers import DATA, write_jsonl

LEVEL = Problem("level", "")
GAMES = ("sokoban", "frozen_lake", "minesweeper", "tictactoe", "kuhn_poker", "doors")


def begun(name, seed=0, problem=LEVEL, **options):
    game = BUILT_IN[name](**options)
    game.study([problem])
    random.seed(seed)
    return game, game.reset(seed, problem)


@pytest.mark.parametrize("name", GAMES)
def test_a_seed_fixes_the_opening_and_a_restored_state_replays_identically(name):
    serve, other = (serving.set_up(name, {}, None, ()) for _ in range(2))

    def play(serve, position, luck):
        outcomes = [serve(Move(position, None, luck))]
        while not outcomes[-1].done and len(outcomes) < 6:
            outcomes.append(serve(Move(outcomes[-1].position, None, luck + len(outcomes))))
        return outcomes

    def seen(outcomes):
        return [(own.position.observation, *own[1:]) for own in outcomes]

    openings = [serve(Reset(LEVEL, seed, False)) for seed in range(6)]
    assert len({own.position.text for own in openings}) > 1 and seen(openings[3:4]) == seen(
        [other(Reset(LEVEL, 3, False))]
    )
    for opening in openings:
        first = play(serve, opening.position, 7)
        assert all(own.valid for own in first) and seen(play(other, opening.position, 7)) == seen(first)
        if len(first) > 1:
            assert seen(play(other, first[0].position, 8))[: len(first) - 1] == seen(first[1:])


@pytest.mark.parametrize("name", GAMES)
def test_text_that_is_no_action_is_invalid(name):
    for text in ("", "I resign.", "[99 99 99]", "[" + "9" * 5000 + "]"):
        assert not begun(name)[0].step(text).valid


def test_sokobans_rewards():
    game, _ = begun("sokoban", moves=2)
    inner = game.game
    inner.room_fixed = np.pad([[1, 1, 2, 1]], 1)
    inner.room_state, inner.player_position = np.pad([[5, 4, 2, 1]], 1), np.array([1, 1])
    state = game.snapshot()
    assert game.step("Not up, but [left]").reward == pytest.approx(-0.1) and "# P X O _ #" in game.board()
    game.restore(state)
    step = game.step("[right right]")
    assert (step.reward, step.won, step.observation.split("\n")[1]) == (pytest.approx(10.9), True, "# _ P √ _ #")


def test_sokobans_levels_can_be_solved():
    for seed in range(4):
        game, step = begun("sokoban", seed)
        queue, known = collections.deque([(game.snapshot(), 0, 0)]), {step.observation}
        while not step.won:
            state, moves, total = queue.popleft()
            for move in ("up", "down", "left", "right"):
                game.restore(state)
                if (step := game.step(move)).won:
                    assert total + step.reward == pytest.approx(11 - 0.1 * (moves + 1))
                    break
                if step.observation not in known:
                    known.add(step.observation)
                    queue.append((game.snapshot(), moves + 1, total + step.reward))


def test_the_lake_slips_sideways_and_never_back():
    game, _ = begun("frozen_lake")
    state = game.game.state.game_state
    state.update(grid=[list("    "), list("  G "), list(" H  "), list("    ")], player_pos=(1, 1), goal_pos=(1, 2))
    saved, ends = game.snapshot(), collections.Counter()
    for _ in range(900):
        game.restore(saved)
        step = game.step("[right]")
        ends[game.game.state.game_state["player_pos"], step.reward, step.done] += 1
    assert ends.keys() == {((1, 2), 1, True), ((2, 1), 0, True), ((0, 1), 0, False)}
    assert all(count == pytest.approx(300, abs=45) for count in ends.values())


def test_minesweepers_rewards():
    game, opening = begun("minesweeper")
    assert "?" in opening.observation and "." in opening.observation
    game.game.initial_move_pos = 2, 2
    game.size = game.game.rows = game.game.cols = 3
    game.game.grid, game.game.revealed = [[-1, 1, 0], [1, 1, 0], [0, 0, 0]], [[False] * 3 for _ in range(3)]
    closed = game.snapshot()
    assert (step := game.step("(2, 2)")).reward == 0.5 and "Row 2: ? 1 ?" in step.observation
    assert game.step("[2 2]").reward == -1 and (step := game.step("[1 1]")).reward == -0.1
    assert step.done and not step.won and "*" in step.observation
    game.restore(closed)
    assert (step := game.step("[3 3]")).reward == 10 and step.won


def test_tictactoe_has_the_known_positions_and_odds():
    game, opening = begun("tictactoe")
    states = {opening.observation: game.snapshot()}

    @functools.cache
    def odds(board):
        """Of the first mover's win and of the second's, under random play."""
        found = []
        for cell in board.partition(":")[2].split():
            game.restore(states[board])
            step = game.step(f"[{cell}]")
            game.game.state.logs, game.game.state.observations = [], {0: [], 1: []}
            if step.observation not in states:
                states[step.observation] = game.snapshot()
            found.append([Fraction(own > 0) for own in step.reward] if step.done else odds(step.observation))
        return [sum(own) / len(found) for own in zip(*found, strict=True)]

    assert odds(opening.observation) == [Fraction(737, 1260), Fraction(121, 420)] and len(states) == 5478


def test_kuhn_poker_pays_by_its_rules_and_hides_the_other_card():
    def chips(cards, *actions):
        game, _ = begun("kuhn_poker", rounds=1)
        game.cards = cards
        steps = [game.step(f"[{own}]") for own in actions]
        assert all(f"card is {cards[own.seat]}." in own.observation for own in steps[:-1])
        assert all(cards[1 - own.seat] not in own.observation for own in steps[:-1])
        assert steps[-1].done and steps[-1].reward == [np.sign(game.lead), -np.sign(game.lead)]
        return game.lead

    lines = {("check", "check"): 1 / 4, ("bet", "call"): 1 / 4, ("bet", "fold"): 1 / 4}
    lines |= {("check", "bet", "call"): 1 / 8, ("check", "bet", "fold"): 1 / 8}
    assert [chips("JK", *own) for own in lines] == [-1, -2, 1, -2, -1]
    assert sum(chance * chips(cards, *own) for own, chance in lines.items() for cards in ("JK", "KJ")) / 2 == 1 / 8
    game, _ = begun("kuhn_poker", rounds=2)
    assert [game.step(own).seat for own in ("bet", "fold")] == [1, 1]  # The other seat opens the second round.


def test_search_finds_passages_and_grades_the_answer(tmp_path):
    assert search.exact_match("The Eiffel Tower!", "eiffel tower") == 1
    assert search.word_f1("The Eiffel Tower!", "eiffel tower") == 0.8
    corpus = write_jsonl(
        tmp_path / "c.jsonl", [{"title": "Paris", "text": "It has a tower."}, {"text": "Rome has none."}]
    )
    game, _ = begun("search_qa", problem=Problem("q", "Where?", "Paris"), corpus=corpus, metric="f1")
    assert game.instructions(0).endswith("Where?") and "Paris" not in game.instructions(0)
    assert game.step("Hm. <search>tower</search>").observation == "<information>1. Paris: It has a tower.</information>"
    assert not game.step("Paris").valid and b"Rome" not in game.snapshot()
    assert [
        (own := game.step(f"<answer>{text}</answer>")).reward * own.done + own.won for text in ("paris.", "in Paris")
    ] == [2, 2 / 3]
    with pytest.raises(UserError, match="nothing to search"):
        begun("search_qa", problem=Problem("q", "Where?", "Paris"))


def test_any_of_several_answers_wins(tmp_path):
    (file := tmp_path / "qa.jsonl").write_text('{"question": "Where?", "answer": ["Rome", "Roma"], "context": "Rome."}')
    game, [problem] = BUILT_IN["search_qa"](), load_problems(str(file))
    game.reset(0, problem)
    assert [game.step(f"<answer>{own}</answer>").won for own in ("Roma", "Oslo")] == [True, False]


def test_on_hotpotqa_the_question_as_a_query_finds_a_supporting_passage():
    if not (file := DATA / "hotpotqa" / "qa_train.json").exists():
        pytest.skip("needs the HotpotQA sample")
    problems, game, found = load_problems(str(file)), BUILT_IN["search_qa"](), 0
    game.study(problems)
    for problem in problems:
        game.reset(0, problem)
        seen = game.step(f"<search>{problem.question}</search>").observation
        found += any(f". {title}: " in seen for title, _ in problem.columns["supporting_facts"])
        assert game.step(f"<answer>{problem.answer}</answer>").won
    assert found >= 90


def test_functions_are_tools_and_a_reply_without_a_call_is_final(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        'def share(a: int, b: list[int], c=1):\n    "Divides."\n    return {"n": a / b[0]}\n'
    )
    game, _ = begun("tools", problem=Problem("q", "Six by three?"), functions=f"{file}:share")
    properties = {"a": {"type": "integer"}, "b": {"type": "array"}, "c": {}}
    assert game.tools() == [
        {
            "name": "share",
            "description": "Divides.",
            "parameters": {"type": "object", "properties": properties, "required": ["a", "b"]},
        }
    ]
    step = game.step('<tool_call>{"name": "share", "arguments": {"a": 6, "b": [3]}}</tool_call>')
    assert (step.observation, step.role, step.valid) == ('{"n": 2.0}', "tool", True)
    assert "ZeroDivisionError" in (step := game.step("share(1, [0])")).observation and not step.valid
    assert "no tool rm" in game.step('<tool_call>{"name": "rm", "arguments": {}}</tool_call>').observation
    assert ((step := game.step("It is sqrt(4).")).reward, step.done) == (None, True)


def test_the_sandbox_is_a_tool():
    if fault := sandbox.probe():
        pytest.skip(fault)
    assert tools.python("if __name__ == '__main__': print(6 * 7)") == "42" and tools.python(
        "print(1)\n1 / 0"
    ).startswith("1\nZeroDivisionError")
    assert "FileNotFoundError" in tools.python(f"open({__file__!r})")


def test_an_attribute_that_refers_to_the_environment_survives_a_snapshot():
    class Walk(Environment):
        def reset(self, seed, problem):
            self.place, self.moves = 0, {"right": self.right}

        def right(self):
            self.place += 1

        def step(self, action):
            self.moves[action]()

    (game := Walk()).reset(0, LEVEL)
    for _ in range(3):
        game.restore(game.snapshot())
        game.step("right")
    assert game.place == 3
