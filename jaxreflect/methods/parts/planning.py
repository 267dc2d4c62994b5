"""Values an action by an episode that is imagined from stored transitions, by the helper or by looking them up."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import draws, helper
from jaxreflect.options import option
from jaxreflect.rollout import Actor, hints

_PREDICT = """Each line is an example from one game, and ends with {what}.
{examples}

Complete this line in the same way, and reply only with what follows the arrow.
{query} ->"""
_WHAT = {
    "done": "whether the game then ended",
    "reward": "the reward",
    "outcome": "the next state",
    "action": "the action that was taken",
}


@dataclasses.dataclass(frozen=True)
class PlanningOptions(helper.HelperOptions):
    """How episodes are imagined."""

    predictor: Literal["model", "table"] = option("model", "The helper predicts from examples, or they are looked up.")
    predict_prompt: str = option(_PREDICT, "Asks for {what} follows a {query}, after some {examples}.")
    examples: int = option(24, "The most examples in a request.", low=1)
    predict_tries: int = option(3, "Requests for a prediction, until one can be read.", low=1)
    recent_episodes: int = option(8, "The latest episodes, from which later actions are predicted.", low=1)
    discount: float = option(0.8, "Discount factor (gamma) applied to each later imagined reward.", low=0, high=1)


class Transition(NamedTuple):
    state: str
    action: str
    reward: float
    done: bool
    outcome: str
    game: str  # Names its episode.

    @classmethod
    def of(cls, entry: Entry) -> "Transition":
        details = entry["details"]
        try:
            facts = str(details["action"]), float(details["reward"]), bool(details["done"])
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"The entry {entry['text']!r:.60} needs details with an action, a reward and done."
            ) from None
        return cls(entry["key"], *facts, entry["text"], str(details.get("game")))


def recent(transitions: Sequence[Transition], count: int) -> list[Transition]:
    games = set(list(dict.fromkeys(transition.game for transition in transitions))[-count:])
    return [transition for transition in transitions if transition.game in games]


def values(
    actor: Actor, starts: Sequence[tuple[str, str]], known: Sequence[Transition], options: PlanningOptions
) -> np.ndarray:
    """Q for each state and first action. An imagined episode ends where a prediction cannot be had."""
    totals, live, latest = np.zeros(len(starts)), dict(enumerate(starts)), recent(known, options.recent_episodes)
    actions, rng = sorted({transition.action for transition in known}), actor.rng()

    def predict(field: str, queries: dict[int, Any], read: Callable[[str], Any]) -> dict[int, Any]:
        found = _predicted(actor, field, [*queries.values()], latest if field == "action" else known, read, options)
        return {place: value for place, value in zip(queries, found, strict=True) if value is not None}

    for turn in range(actor.rollout.max_turns):
        for place, reward in predict("reward", live, _number).items():
            totals[place] += options.discount**turn * reward
        going = {place: live[place] for place, done in predict("done", live, _truth).items() if not done}
        states = predict("outcome", going, lambda text: text or None)
        undecided = {place: (state, None) for place, state in states.items()}
        chosen = predict("action", undecided, lambda text: text if text in actions else None)
        live = {place: (state, chosen.get(place) or str(rng.choice(actions))) for place, state in states.items()}
    return totals


def _number(text: str) -> float | None:
    return float(found[0]) if (found := re.match(r"-?\d{1,9}(?:\.\d+)?", text)) else None


def _truth(text: str) -> bool | None:
    return {"true": True, "false": False}.get(text.lower().rstrip("."))


def _predicted(
    actor: Actor,
    field: str,
    queries: Sequence[tuple[str, str | None]],
    known: Sequence[Transition],
    read: Callable[[str], Any],
    options: PlanningOptions,
) -> list[Any]:
    """`field` after each state and action, from the transitions with that action. None stands for any action."""
    rng, actions = actor.rng(), {action for _, action in queries}
    pools = {action: [it for it in known if action in (None, it.action)] for action in actions}
    if options.predictor == "table":
        matches = ([it for it in pools[action] if it.state == state] for state, action in queries)
        return [getattr(same[rng.integers(len(same))], field) if same else None for same in matches]

    def request(state: str, action: str | None) -> str:
        def line(state: str) -> str:
            return " | ".join(filter(None, [" ".join(state.split()), action]))

        pool = pools[action]
        if field == "action":  # How often each was taken is the policy, so these are not balanced.
            chosen = draws.shuffled(rng, pool, options.examples)
        else:
            chosen = _balanced(pool, field, options.examples, rng)
        lines = [f"{line(it.state)} -> {' '.join(str(getattr(it, field)).split())}" for it in chosen]
        ends = itertools.accumulate(len(actor.tokenizer.words(line)) + 1 for line in lines)
        shown = "\n".join(line for line, end in zip(lines, ends, strict=True) if end <= options.evidence_tokens)
        return hints.fill(options.predict_prompt, what=_WHAT[field], examples=shown, query=line(state))

    found: list[Any] = [None] * len(queries)
    for _ in range(options.predict_tries):
        missing = [place for place, value in enumerate(found) if value is None]
        replies = helper.ask(actor, [request(*queries[place]) for place in missing], options)
        for place, reply in zip(missing, replies, strict=True):
            found[place] = read(reply.rpartition("->")[2].strip())
    actor.note("planning/unread", *(value is None for value in found))
    return found


def _balanced(pool: Sequence[Transition], field: str, count: int, rng: np.random.Generator) -> list[Transition]:
    """Distinct examples, in which the values of `field` take turns, in a random order."""
    by_value: dict[Any, dict[str, Transition]] = {}
    for transition in draws.shuffled(rng, pool):
        by_value.setdefault(getattr(transition, field), {})[transition.state] = transition
    turns = itertools.zip_longest(*(same.values() for same in by_value.values()))
    chosen = [transition for turn in turns for transition in turn if transition][:count]
    return draws.shuffled(rng, chosen)
