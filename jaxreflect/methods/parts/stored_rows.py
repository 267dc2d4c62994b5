"""Rows in a form that a checkpoint can hold, and an earlier run's rollouts as rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Rollouts
from jaxreflect.methods.parts import advantages
from jaxreflect.rollout import Actor, Problem, Row

Stored = dict[str, Any]

# Checkpoints hold these, so they do not follow the fields of `Row`.
_FIELDS = "context tokens advantages mask weights contexts extras sampler_logprobs temperature role reward notes \
masks old_logprobs"
_NOTES = ("problem", "correct", "stopped")


class Attempt(NamedTuple):
    """One from an earlier run's logs."""

    row: Row
    problem: Problem
    stopped: bool


def stored(row: Row, step: int) -> Stored:
    """`step` is the one in which it was sampled."""
    fields = {name: getattr(row, name) for name in _FIELDS.split()}
    fields |= {name: dict(fields[name]) for name in ("weights", "extras", "masks")}
    fields |= {"context": as_array(row.context), "tokens": as_array(row.tokens)}
    fields["contexts"] = {name: as_array(context) for name, context in row.contexts.items()}
    known = {**row.notes, **({} if row.correct is None else {"correct": row.correct})}
    return fields | {"notes": {key: value for key, value in known.items() if key in _NOTES} | {"sampled_at": step}}


def is_correct(fields: Stored) -> bool:
    return bool(fields["notes"].get("correct"))


def sampled_at(fields: Stored) -> int:
    return int(fields["notes"]["sampled_at"])


def as_array(tokens: Sequence[int]) -> np.ndarray:
    """Only an image's ids, which are negative, need 64 bits."""
    return np.array(tokens, np.int64 if min(tokens, default=0) < 0 else np.int32)


def restored(fields: Stored, **changes: Any) -> Row:
    fields = fields | {name: fields[name].tolist() for name in ("context", "tokens")}
    fields["contexts"] = {name: context.tolist() for name, context in fields["contexts"].items()}
    return Row(**fields | changes)


def replayed(fields: Stored, **changes: Any) -> Row:
    """The policy that sampled a row is its old policy, so the ratio itself corrects for its age."""
    return restored(fields, old_logprobs=fields["sampler_logprobs"], sampler_logprobs=None, replayed=True, **changes)


def for_term(fields: Stored, term: str, **changes: Any) -> Row:
    """`replayed`, for that term alone."""
    return replayed(fields, mask=False, masks={term: fields["mask"]}, **changes)


def earlier_attempts(
    actor: Actor, rollouts: Rollouts, run: str, options: advantages.AdvantageOptions
) -> Iterator[Attempt]:
    """That run's first attempts at problems of this run's training set, the latest first.

    Their rewards are its verifier's scores, whatever it trained on, and their advantages are made anew from those.
    """
    problems = {problem.id: problem for problem in actor.problems}
    by_text: dict[str, Any] = {}

    def problem_of(record: Mapping[str, Any]) -> Any:
        """An id holds a file's path, so the same problem may have another one here."""
        named = problems.get(record.get("problem", ""))
        if named and actor.tokenizer.decode(actor.prompt(named), special=True) == record["context"]:
            return named
        if not by_text:
            by_text.update({actor.tokenizer.decode(actor.prompt(p), special=True): p for p in actor.problems})
        return by_text.get(record["context"])

    def as_row(record: Mapping[str, Any], advantage: float) -> Attempt | None:
        if not (problem := problem_of(record)):
            return None
        if actor.tokenizer.decode(tokens := record["tokens"]) != record["text"]:
            raise UserError(f"The run in {run} has another vocabulary than this model, so it cannot be replayed.")
        # A method may have put a token of its own after the end.
        length = next((i + 1 for i, token in enumerate(tokens) if token in actor.tokenizer.stop_ids), len(tokens))
        if length > actor.rollout.max_new_tokens:
            return None
        row = Row(
            actor.prompt(problem),
            tokens[:length],
            float(advantage),
            sampler_logprobs=np.array(record["logprobs"][:length], np.float32) if record["logprobs"] else None,
            temperature=actor.rollout.scoring_temperature,
            reward=record["score"],
            notes={"problem": problem.id, "correct": record["correct"], "stopped": record["stopped"]},
            correct=record["correct"],
        )
        return Attempt(row, problem, record["stopped"])

    for records in rollouts(run):
        groups: dict[str, list[Mapping[str, Any]]] = {}
        for record in reversed(records):
            if record["role"] == "attempt" and record.get("score") is not None:
                groups.setdefault(repr(record["group"]), []).append(record)
        for group in groups.values():
            scores = [record["score"] for record in group]
            yield from filter(None, map(as_row, group, advantages.standardised(scores, options)))
