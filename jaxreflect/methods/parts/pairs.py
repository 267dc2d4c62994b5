"""Where pairs of a preferred and a rejected reply come from, and their rows."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Load, Snapshot
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Row, Sample, grouping
from jaxreflect.rollout.contexts import reference_tokens
from jaxreflect.tasks.data.pairs import preference_of

PAIR = "pair"  # The role of their rows.
SIDE = "side"  # The extra that is 1 in the preferred row of a pair and -1 in the other.


@dataclasses.dataclass(frozen=True)
class PairOptions:
    """Where the pairs of a preferred and a rejected reply come from."""

    pairs: Literal["data", "policy", "reference"] = option(
        "data",
        "The data's columns, or the best and the worst of a group that the policy or the initial model samples.",
    )
    chosen_column: str = option("chosen", "For pairs=data: the column of preferred replies.")
    rejected_column: str = option("rejected", "For pairs=data: the column of the others.")
    unusable_pairs: Literal["refuse", "skip"] = option(
        "refuse", "For a row that is too long, or that holds no two replies to one prompt: refuse the data, or skip it."
    )


class Reply(NamedTuple):
    problem: Problem
    text: str
    context: Tokens
    tokens: Tokens
    stopped: bool = True


class Pair(NamedTuple):
    chosen: Reply
    rejected: Reply
    margin: float = 0.0


Encode = Callable[[Actor, Reply], tuple[Tokens, Tokens]]  # A reply's context and tokens, as the learner gets them.


def as_written(actor: Actor, reply: Reply) -> tuple[Tokens, Tokens]:
    return reply.context, reply.tokens


def draw(
    actor: Actor, problems: Sequence[Problem], options: PairOptions, encode: Encode = as_written
) -> tuple[list[Pair | None], list[Row]]:
    """Each problem's pair if it gives one, and the rows of all that was sampled for it, to be logged."""
    if options.pairs == "data":
        return [from_data(actor, problem, options, encode) for problem in problems], []
    groups = actor.acting_as(POLICY if options.pairs == "policy" else "reference").attempt(problems)
    return [best_and_worst(actor, group) for group in groups], grouping.logged(groups)


def best_and_worst(actor: Actor, group: Group) -> Pair | None:
    """None if the rewards are all equal. Of replies that tie, the first is as good as a random one."""
    if not group.is_mixed:
        return None
    best, worst = (group.samples[int(pick(group.rewards))] for pick in (np.nanargmax, np.nanargmin))
    return of_samples(actor, group.problem, best, worst)


def of_samples(actor: Actor, problem: Problem, chosen: Sample, rejected: Sample) -> Pair:
    """Both as replies to the plain prompt, whatever help they were sampled with."""

    def reply(sample: Sample) -> Reply:
        return Reply(problem, actor.plain_text(sample), actor.prompt(problem), sample.tokens, sample.stopped)

    return Pair(reply(chosen), reply(rejected))


def from_data(actor: Actor, problem: Problem, options: PairOptions, encode: Encode = as_written) -> Pair | None:
    """None for a row that is to be skipped."""

    def reply(side: Problem) -> Reply:
        text = side.solution or ""
        found = Reply(side, text, actor.prompt(side), reference_tokens(actor.tokenizer, side, text))
        actor.check_reply(side, found.tokens)
        context, tokens = encode(actor, found)
        actor.require_room(side.id, context, len(tokens))
        return found

    columns = options.chosen_column, options.rejected_column
    try:
        preference = preference_of(problem, columns)
        return Pair(reply(preference.chosen), reply(preference.rejected), preference.margin)
    except UserError as error:
        if not problem.aliased_columns.keys() >= set(columns):  # That is no fault of a single row.
            raise
        if options.unusable_pairs == "skip":
            return None
        raise UserError(f"{error} To leave such rows out, set method.unusable_pairs=skip.") from None


def rows(actor: Actor, pairs: Sequence[Pair | None], encode: Encode = as_written) -> list[Row]:
    """Two tied rows for each pair, the preferred one first. A pair's `group` is its place among `pairs`."""
    actor.note("pairs/found", *(pair is not None for pair in pairs))

    def row(reply: Reply, side: int, index: int) -> Row:
        notes = {"problem": reply.problem.id, "preferred": side > 0, **({} if reply.stopped else {"stopped": False})}
        return Row(*encode(actor, reply), extras={SIDE: side}, group=index, tie=index, role=PAIR, notes=notes)

    found = [(index, pair) for index, pair in enumerate(pairs) if pair]
    return [row(reply, side, index) for index, pair in found for reply, side in ((pair.chosen, 1), (pair.rejected, -1))]


def held_out_metrics(leads: np.ndarray) -> dict[str, float]:
    """From the preferred reply's lead `[P]` in each pair. A tie counts as half right."""
    shown = {"pair_accuracy": np.mean((np.sign(leads) + 1) / 2), "pair_margin": leads.mean()} if len(leads) else {}
    return {"pairs": len(leads), **{name: float(value) for name, value in shown.items()}}


def check_problem(actor: Actor, problem: Problem, options: PairOptions, encode: Encode = as_written) -> None:
    if options.pairs == "data":
        from_data(actor, problem, options, encode)
    else:
        actor.verifier.check(problem)
        actor.check_prompt(problem, actor.rollout.max_new_tokens)


def check_rollout(rollout: Rollout, options: PairOptions) -> None:
    if options.pairs != "data" and rollout.group_size < 2:
        raise UserError(
            f"method.pairs={options.pairs} compares a group's replies. Set rollout.group_size to 2 or more."
        )


def snapshots(options: PairOptions) -> dict[str, Snapshot]:
    return {"reference": Snapshot()} if options.pairs == "reference" else {}


def loads(rollout: Rollout, prompt_tokens: int, options: PairOptions, added_tokens: int = 0) -> list[Load]:
    """`added_tokens` are those by which the encoding may lengthen a reply."""
    if options.unusable_pairs == "skip":
        prompt_tokens = min(prompt_tokens, rollout.max_prompt_tokens or prompt_tokens)
    sampled = Load("attempt", rollout.prompts, rollout.group_size, prompt_tokens, rollout.max_new_tokens, trained=False)
    pairs = load(rollout.prompts, prompt_tokens, rollout.max_new_tokens + added_tokens)
    return [pairs] if options.pairs == "data" else [sampled, pairs]


def load(count: int, context_tokens: int, new_tokens: int) -> Load:
    return Load(PAIR, count, 2, context_tokens, new_tokens, sampled=False, scored=True, tied=2)
