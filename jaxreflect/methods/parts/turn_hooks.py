"""Hooks that run before each turn: playing with one, following a plan, and updating beliefs."""

import dataclasses
import re
from collections.abc import Sequence

from jaxreflect.methods.parts import helper, prompts, roles, transcripts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Situation, Start, View, hints
from jaxreflect.rollout.views import BeforeTurn
from jaxreflect.tasks.problem import Position

PROMPTS = {"plan_prompt": (), "belief_prompt": ("observation", "beliefs?", "instruction?"), "beliefs_note": ("memory",)}

_BULLET = re.compile(r"^\s*(?:\d+[.)]|[-*]) +")


@dataclasses.dataclass(frozen=True)
class PlayOptions(helper.HelperOptions):
    """How an episode is played under an instruction."""

    plan_prompt: str | None = option(
        None,
        "Asks for all the actions at once, one a line, which are then played without feedback. None asks for each.",
    )
    belief_prompt: str | None = option(
        None, "Before each action, asks the helper to update its {beliefs} on an {observation}. None keeps no beliefs."
    )
    beliefs_note: str = option("Your beliefs:\n{memory}", "The note that shows them to the action.")


def attempt(
    actor: Actor, problems: Sequence[Problem], n: int, hook: BeforeTurn | None, notes: Sequence[str] = ()
) -> list[Group]:
    """`actor.attempt` with a hook. Without an environment there is one turn, whose observation is the question."""
    notes = notes or [""] * len(problems)
    if actor.world:
        return actor.play([*map(Start, problems, notes)], n, before_turn=hook)
    situations = [Situation(it, (), Position(b"", "", it.question, it.question, "user", 0, 0)) for it in problems]
    views = hook(situations) if hook else [View()] * len(problems)
    both = ("\n\n".join(filter(None, [note, view.note])) for note, view in zip(notes, views, strict=True))
    return actor.attempt(problems, n, notes=[*both])


def turn_by_turn(actor: Actor, history: int) -> Actor:
    """One whose turns are each their own sequence, so that notes and actions use up no episode's tokens."""
    return dataclasses.replace(actor, rollout=dataclasses.replace(actor.rollout, history=history))


def following(situation: Situation, plan: Sequence[str]) -> View:
    """The plan's next action, which is empty once it has run out."""
    return View(action="".join(plan[len(situation.turns) :][:1]), record=plan)


def under_instruction(
    actor: Actor, problems: Sequence[Problem], n: int, instruction: str, notes: Sequence[str], options: PlayOptions
) -> list[Group]:
    """Attempts with the hook that these options ask for. `notes` show the instruction to each problem."""
    shown = {problem.id: note for problem, note in zip(problems, notes, strict=True)}

    def by_plan(situations: Sequence[Situation]) -> list[View]:
        new = [situation.problem for situation in situations if not situation.turns]
        asking = f"{{memory}}\n\n{options.plan_prompt}"
        requests = (prompts.request(asking, it, options, memory=shown[it.id]) for it in new)
        written = actor.ask([*map(actor.prompt, map(hints.with_note, new, requests))], actor.rollout.max_new_tokens)
        plans = ([_BULLET.sub("", line) for line in actor.said(it).splitlines() if line.strip()] for it in written)
        return [following(it, it.turns[0].view.record if it.turns else next(plans)) for it in situations]

    def by_beliefs(situations: Sequence[Situation]) -> list[View]:
        earlier, chats = [it.turns[-1].view.record or "" if it.turns else "" for it in situations], []
        for (problem, turns, position), beliefs in zip(situations, earlier, strict=True):
            chat, seen = transcripts.chat(actor, problem, turns), position.observation if turns else problem.question
            fields = {"observation": seen, "beliefs": beliefs, "instruction": instruction}
            request = prompts.request(str(options.belief_prompt), problem, options, **fields)
            chats.append([*(chat if turns else chat[:-1]), *roles.chat_of(request)])
        latest = [new or old for new, old in zip(helper.replies(actor, chats, options), earlier, strict=True)]
        notes = (
            helper.note(actor, it.problem, options.beliefs_note, [text], options)
            for it, text in zip(situations, latest, strict=True)
        )
        return [View(note, record=beliefs) for note, beliefs in zip(notes, latest, strict=True)]

    if options.plan_prompt and actor.world:
        return attempt(turn_by_turn(actor, 0), problems, n, by_plan, notes)
    if options.belief_prompt and actor.world and actor.rollout.history is None:
        return attempt(turn_by_turn(actor, actor.rollout.max_turns), problems, n, by_beliefs, notes)
    return attempt(actor, problems, n, by_beliefs if options.belief_prompt else None, notes)
