"""Skills that one episode leaves to another: functions that it defined, or the sentences of a note."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

from jaxreflect.methods.parts import helper, transcripts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem
from jaxreflect.tasks import retrieval
from jaxreflect.tasks.environments.skills import LIBRARY, called, code_of, defined

PROMPTS = {"skills_prompt": ("observation?",)}

_SKILLS = "{feedback}\n\nList what worked, as short sentences that each name a situation and the action to take there."


@dataclasses.dataclass(frozen=True)
class SkillOptions(helper.HelperOptions):
    """What a skill is."""

    skill_form: Literal["functions", "notes"] = option(
        "functions", "A function whose code ran, or a sentence of a note."
    )
    skills_prompt: str = option(_SKILLS, "For skill_form=notes: follows the first task.")


def _programs(actor: Actor, attempt: Graded, must_have_run: bool = True) -> list[str]:
    turns = (turn for turn in transcripts.turns_of(attempt) if turn.valid or not must_have_run)
    return [*filter(None, (code_of(actor.said(turn)) for turn in turns))]


def left_by(actor: Actor, attempts: Sequence[Graded], options: SkillOptions) -> list[list[str]]:
    """Each attempt's skills. Of a function that it rewrote, the last form counts."""
    if options.skill_form == "notes":
        notes = helper.about(actor, attempts, options.skills_prompt, options)
        return [[*filter(None, re.split(r"(?<=\.)\s+|\n+", note))] for note in notes]
    each = ([defined(code) for code in _programs(actor, attempt)] for attempt in attempts)
    return [[*{name: source for found in programs for name, source in found.items()}.values()] for programs in each]


def attempt(
    actor: Actor,
    problems: Sequence[Problem],
    n: int,
    libraries: Sequence[Sequence[str]],
    prompt: str,
    options: SkillOptions,
) -> list[Group]:
    """With each library in the prompt, and its functions in the sandbox."""
    notes = [helper.note(actor, it, prompt, library, options) for it, library in zip(problems, libraries, strict=True)]
    if options.skill_form == "functions" and actor.world:
        # An entry that a user has written may be no code, and would then stop every program.
        sources = ("\n".join(it for skill in library for it in defined(skill).values()) for library in libraries)
        given = zip((problem.opening_of or problem for problem in problems), sources, strict=True)
        stocked = [dataclasses.replace(it, columns={**it.columns, LIBRARY: source}) for it, source in given]
        problems = actor.world.opened(stocked)
    return actor.attempt(problems, n, notes=notes)


def is_used(actor: Actor, attempt: Graded, library: Sequence[str], options: SkillOptions) -> bool:
    """A function that the attempt has defined again is its own."""
    if options.skill_form == "notes":
        turns = [{*retrieval.words(f"{it.position.anchor} {actor.said(it)}")} for it in transcripts.turns_of(attempt)]
        return any(words and words <= seen for words in (set(retrieval.words(it)) for it in library) for seen in turns)
    inherited = set(defined("\n".join(library)))
    for code in _programs(actor, attempt):
        inherited -= defined(code).keys()
        if inherited & called(code):
            return True
    return False


def has_no_code(actor: Actor, attempt: Graded, options: SkillOptions) -> bool:
    return options.skill_form == "functions" and not _programs(actor, attempt, must_have_run=False)
