"""The verifier `puzzles`. It reads the puzzle from the question, so it also grades those that a model has proposed."""

import functools
import re

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import steps
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.problem import Mark, Problem, Verdict
from jaxreflect.tasks.puzzles import lists, walks
from jaxreflect.tasks.puzzles.rules import WORDS


def check(problem: Problem, sandbox: SandboxConfig) -> None:
    if isinstance(puzzle := _puzzle(problem), lists.Listing) and not puzzle.is_solvable:
        raise UserError(f"{problem.id} has no list that keeps all its rules. Mend or remove it.")


def grade(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    puzzle = _puzzle(problem)
    answer = None if steps.ends_in_open_answer(text) else steps.final_answer(text)
    if isinstance(puzzle, walks.Map):
        return _grade_walk(text, answer, puzzle)
    complaint = puzzle.complaint((answer or "").split())
    return Verdict(float(complaint is None), complaint or prompts.RIGHT, answer and " ".join(answer.split()))


def _grade_walk(text: str, answer: str | None, puzzle: walks.Map) -> Verdict:
    lines = steps.last_attempt(text)
    moves = [walks.read_move(line[0]) for line in lines]
    if mistake := puzzle.first_mistake(moves):
        marks = [Mark(*line.span(), mistake.label) for line in lines[mistake.step : mistake.step + 1]]
        return Verdict(0.0, str(mistake), answer, marks=marks)
    walk = [move for move in moves if move]
    places_named = set(re.findall(r"[a-z]+", steps.after_steps(text).lower())) & {*WORDS, *puzzle.exits}
    if answer != walk[-1].destination or places_named != {answer}:
        return Verdict(0.0, prompts.WRONG, answer, marks=[Mark(lines[-1].end(), len(text), walks.ENDING)])
    key_step, label = puzzle.by_difficulty(walk)[0]
    return Verdict(1.0, prompts.RIGHT, answer, marks=[Mark(*lines[key_step].span(), label)])


def _puzzle(problem: Problem) -> walks.Map | lists.Listing:
    puzzle = _read(problem.question)
    if puzzle is None:
        raise UserError(
            f"{problem.id} is no problem of the task puzzles, which the verifier 'puzzles' needs. Choose another."
        )
    if isinstance(puzzle, walks.Map) and not puzzle.is_solvable:
        raise UserError(f"{problem.id} has no walk of {puzzle.moves} moves from {puzzle.start}. Mend or remove it.")
    return puzzle


@functools.lru_cache(maxsize=4096)
def _read(question: str) -> walks.Map | lists.Listing | None:
    return walks.read(question) or lists.read(question)
