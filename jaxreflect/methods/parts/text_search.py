"""A search over texts: which version is rewritten, how a candidate is written, and whether it stays."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import evidence, helper, instructions, prompts, store, turn_hooks
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, hints

PROMPTS = {
    "rewrite_prompt": ("instruction?", "evidence"),
    "example_prompt": ("instruction",),
    "example_note": ("solution",),
}

REWRITE = """A model solves problems under this instruction:
{instruction}

This is how it has fared:
{evidence}

Write a better instruction, which holds for other problems too. Put it between <note> and </note>."""


@dataclasses.dataclass(frozen=True)
class SearchOptions(evidence.EvidenceOptions, instructions.InstructionOptions, turn_hooks.PlayOptions):
    """How candidates for an instruction are written and selected."""

    selection: Literal["always", "better", "beam", "depth_first"] = option(
        "better",
        "A candidate replaces its parent untested, or if it is better on the step's batch and trial_problems others. "
        "Or it is scored on fixed problems, and the best survive (beam), or the search goes on from it if it beats its "
        "parent and otherwise backtracks (depth_first).",
    )
    candidates: int = option(3, "The most rewrites of one version in a step.", low=1)
    survivors: int = option(5, "For selection=beam: the versions that are kept.", low=1)
    replays_loss: bool = option(False, "A candidate must first do better on a problem that its parent has just failed.")
    rewrite_prompt: str = option(REWRITE, "Asks for a new {instruction}, given the {evidence}.")
    example_prompt: str | None = option(
        None, "Has the helper solve the first training problem by a new {instruction}, as its example. None gives none."
    )
    example_note: str = option("An example:\n{problem}\n\n{solution}", "How that example follows the instruction.")


def parents(memory: Sequence[Entry], options: SearchOptions) -> list[Entry]:
    live = instructions.live(memory)
    if options.selection == "beam":
        return live
    still_open = [entry for entry in live if not entry["details"].get("exhausted")]
    return [still_open[-1] if options.selection == "depth_first" and still_open else instructions.best(live)]


def trial_problems(actor: Actor, batch: Sequence[Problem], options: SearchOptions) -> list[Problem]:
    if options.selection != "better":
        return instructions.fixed_problems(actor, options)
    count, taken = min(options.trial_problems + len(batch), len(actor.problems)), {problem.id for problem in batch}
    drawn = (actor.problems[place] for place in actor.rng().choice(len(actor.problems), count, replace=False).tolist())
    return [*batch, *[problem for problem in drawn if problem.id not in taken][: options.trial_problems]]


def candidate(
    actor: Actor, memory: list[Entry], parent: Entry, told: Sequence[tuple[Graded, str]], options: SearchOptions
) -> Entry | None:
    """A rewrite of `parent`, which is added to `memory`. None if it is unreadable, too long, or nothing new."""
    source, shown = told[0][0], helper.joined(actor, [text for _, text in told], options.evidence_tokens)
    request = prompts.request(
        options.rewrite_prompt, source.problem, options, instruction=parent["text"], evidence=shown
    )
    [text] = helper.ask(actor, [request], options)
    is_new = text and all(text != version["text"] for version in instructions.live(memory))
    details = {"example": _example(actor, text, options)} if is_new and options.example_prompt else {}
    origin = {"problem": source.problem.id, "episode": store.after(actor, source, text)["episode"]}
    written = instructions.successor(actor, memory, parent, text, details=details, **origin)
    is_usable = bool(is_new and helper.fitting(actor, [instructions.text_of(written)], options.note_tokens))
    actor.note("search/usable", is_usable)
    memory += [written] * is_usable
    return written if is_usable else None


def _example(actor: Actor, instruction: str, options: SearchOptions) -> str:
    problem = actor.problems[0]
    request = prompts.request(str(options.example_prompt), problem, options, instruction=instruction)
    [solution] = helper.ask(actor, [request], options)
    return solution and hints.fill(options.example_note, problem=problem.question, solution=solution)


def scored(
    actor: Actor, memory: list[Entry], version: Entry, problems: Sequence[Problem], options: SearchOptions
) -> float:
    score = instructions.mean_reward(instructions.trial(actor, problems, version, options))
    instructions.update(memory, version, score)
    return score


def mends(actor: Actor, version: Entry, loss: Graded, options: SearchOptions) -> bool:
    replay = instructions.attempt(actor, [loss.problem], 1, version, options)
    return instructions.mean_reward(replay) > (loss.verdict.score or 0)


def keep_best(memory: list[Entry], count: int) -> None:
    """Of equals, the older stays. A version that has not been scored yet stays too."""
    rated = [entry for entry in instructions.live(memory) if entry["score"] is not None]
    for entry in sorted(rated, key=lambda entry: -store.worth(entry))[count:]:
        instructions.retire(memory, entry, "pruned")
