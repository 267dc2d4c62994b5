"""Rows in a form that a checkpoint can hold, and an earlier run's rollouts as rows."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect.engine.rows import Row
from jaxreflect.errors import UserError
from jaxreflect.methods.actor import Actor
from jaxreflect.methods.base import Rollouts

Stored = dict[str, Any]

_NOTES = ("problem", "correct", "stopped", "sampled_at")


def stored(row: Row, step: int) -> Stored:
    """`step` is the one in which it was sampled."""
    fields = {field.name: getattr(row, field.name) for field in dataclasses.fields(Row) if field.name != "group"}
    fields |= {name: dict(fields[name]) for name in ("weights", "extras", "masks")}
    fields |= {"context": _ids(row.context), "tokens": _ids(row.tokens)}
    fields["contexts"] = {name: _ids(own) for name, own in row.contexts.items()}
    return fields | {"notes": {key: own for key, own in {**row.notes, "sampled_at": step}.items() if key in _NOTES}}


def _ids(tokens: Sequence[int]) -> np.ndarray:
    return np.array(tokens, np.int32)


def restored(fields: Stored, **changes: Any) -> Row:
    fields = fields | {name: fields[name].tolist() for name in ("context", "tokens")}
    fields["contexts"] = {name: own.tolist() for name, own in fields["contexts"].items()}
    return Row(**fields | changes)


def earlier_attempts(actor: Actor, rollouts: Rollouts, run: str) -> Iterator[Row]:
    """Its scored first attempts at problems of this run's training set, the latest first."""
    problems = {problem.id: problem for problem in actor.problems}
    by_text: dict[str, Any] = {}

    def problem_of(record: Mapping[str, Any]) -> Any:
        """An id holds a file's path, so the same problem may have another one here."""
        own = problems.get(record.get("problem", ""))
        if own and actor.tokenizer.decode(actor.prompt(own), special=True) == record["context"]:
            return own
        if not by_text:
            by_text.update({actor.tokenizer.decode(actor.prompt(p), special=True): p for p in actor.problems})
        return by_text.get(record["context"])

    for records in rollouts(run):
        for record in reversed(records):
            if record["role"] != "attempt" or record["reward"] is None or not (problem := problem_of(record)):
                continue
            if actor.tokenizer.decode(tokens := record["tokens"]) != record["text"]:
                raise UserError(f"The run in {run} has another vocabulary than this model, so it cannot be replayed.")
            # A method may have put a token of its own after the end.
            length = next((i + 1 for i, token in enumerate(tokens) if token in actor.tokenizer.stop_ids), len(tokens))
            if length <= actor.rollout.max_new_tokens:
                logprobs, advantages = record.get("logprobs"), np.broadcast_to(record["advantages"], len(tokens))
                yield Row(
                    actor.prompt(problem),
                    tokens[:length],
                    advantages[:length].astype(float),
                    sampler_logprobs=None if logprobs is None else np.array(logprobs[:length], np.float32),
                    temperature=actor.rollout.scoring_temperature,
                    reward=record["reward"],
                    notes={"problem": problem.id, **{key: record.get(key) for key in ("correct", "stopped")}},
                )
