"""The method that trains on the writer's conversations. They are drawn afresh at each step, and none is seen twice."""

import dataclasses
import random
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import drills
import judging
import playing
import proposing
import solving
from writer import Given, Turns, Writer

from jaxreflect.engine.terms import Term
from jaxreflect.methods import Actor, Collected, Load, Method, Problem, Rollout, Row, option
from jaxreflect.methods.parts.terms import Likelihood

LONGEST = 256  # Tokens in a conversation. The few that have more are left out.
# Each stage's kinds of conversation, with their weights.
FORMATS = {
    "lookups": {drills.repeating: 1, drills.following: 1},
    "skills": {
        solving.plain: 34,
        drills.guided: 18,
        solving.locating: 14,
        judging.listing: 14,
        judging.list_judged: 12,
        playing.in_keys: 7,
        judging.comparing: 2,
        judging.merging: 3,
        proposing.paraphrasing: 1,
    },
    "all": solving.FORMATS | judging.FORMATS | proposing.FORMATS | playing.FORMATS | {drills.guided: 3},
}
FORMATS["drilled"] = FORMATS["all"] | {drills.numbering: 7, drills.heading_for: 6, solving.locating: 12}
# Most of a proposed map is chance, and its gradient would drown the rest.
_PROPOSAL_WEIGHT = 0.3


def conversations(formats: str, care: float, seed: str) -> Iterator[Turns]:
    # Long dead ends are the hardest thing to learn, so the stage of skills has more of them.
    writer, weights = Writer(random.Random(seed), care, short=1 if formats == "skills" else 3), FORMATS[formats]
    while True:
        yield writer.rng.choices(list(weights), list(weights.values()))[0](writer)


@dataclasses.dataclass(frozen=True)
class Pretraining(Method):
    """Imitates all of the assistant's turns in a conversation at once. It does not read the step's problems."""

    formats: Literal["lookups", "skills", "all", "drilled"] = option(
        "drilled", "Which conversations, as listed in FORMATS."
    )
    care: float = option(0.5, "How often the writer looks ahead before a move.", low=0, high=1)
    tokens: int = option(3720, "A step takes conversations until it has this many tokens.", low=1)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        rows, tokens = [], 0
        for turns in conversations(self.formats, self.care, f"{self.formats} {self.care} {actor.step}"):
            row = _row(actor, turns)
            if (length := len(row.context) + len(row.tokens)) <= LONGEST and len(row.tokens) <= LONGEST * 3 // 4:
                if (tokens := tokens + length) > self.tokens:
                    break
                rows.append(row)
        return Collected(rows)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [Likelihood(aggregation="token_mean", max_length=rollout.max_new_tokens)]

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return [Load("reference", self.tokens // 32, 1, LONGEST // 4, LONGEST * 3 // 4, sampled=False)]


def _row(actor: Actor, turns: Turns) -> Row:
    tokenizer = actor.tokenizer
    context = tokenizer.chat([{"role": "user", "content": turns[0]}])
    tokens = tokenizer.reply(turns[1])
    mask = [not isinstance(turns[1], Given)] * len(tokens)
    for request, reply in zip(turns[2::2], turns[3::2], strict=True):
        tokens = tokenizer.next_turn((), tokens, request)
        mask += [False] * (len(tokens) - len(mask))
        tokens += tokenizer.reply(reply)
        mask += [not isinstance(reply, Given)] * (len(tokens) - len(mask))
    weight = _PROPOSAL_WEIGHT if "Propose" in turns[0] else 1.0
    return Row(context, tokens, mask=mask, role="reference", weights={Likelihood.name: weight})
