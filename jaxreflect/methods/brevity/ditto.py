"""Breaks the habit by which each repetition makes the next likelier. A sentence of `L` tokens from a reference is
repeated to the length of a reply, after the text that preceded it. From the second copy on, with `p_t` a token's
probability:

    l_t = -log(1 - |p_t - decay * sg(p_(t - L))|)

A step has this loss with the chance `repeating_share`, and otherwise imitates the references. Nothing is sampled.

**Departures.** The sentences come from the problems' references, and follow their prompts. The target is scored before
the step's first update.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.engine.terms import Term, TokenValues
from jaxreflect.methods.base import Collected, Load, Method
from jaxreflect.methods.parts import demonstrations, spans, written
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Row

Form = Literal["absolute", "one_sided", "squared"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Repetition(Term):
    name: str = "repetition"
    extras: tuple[str, ...] = ("target",)
    form: Form = "absolute"

    def loss(self, values: TokenValues) -> jax.Array:
        gap = jnp.exp(values.logprobs) - values.extras["target"]
        if self.form == "squared":
            return gap**2
        return -jnp.log(jnp.maximum(1 - (jnp.abs(gap) if self.form == "absolute" else jnp.maximum(gap, 0)), 1e-20))


@dataclasses.dataclass(frozen=True)
class DITTO(Method):
    """Teaches that each copy of a repeated sentence is less likely than the last."""

    paper = "arXiv 2206.02369"

    decay: float = option(0.5, "A copy's probability, as a share of the last copy's (lambda).", low=0, high=1)
    repeating_share: float = option(0.5, "The share of the steps that trains on repetitions.", low=0, high=1)
    gap_form: Form = option("absolute", "The loss on the gap: as above, only where it is positive, or its square.")

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        rng, references = actor.rng(), demonstrations.references(actor, problems, "ditto")
        if rng.random() >= self.repeating_share:
            return Collected(references)
        cuts = [spans.segments(actor.tokenizer, actor.without_stop_token(row.tokens)) for row in references]
        sentences = [its[rng.integers(len(its))] for its in cuts]
        contexts = [row.context + row.tokens[:start] for row, (start, *_) in zip(references, sentences, strict=True)]
        copies = [
            tuple(np.resize(row.tokens[start:end], min(actor.rollout.max_new_tokens, actor.room(context))).tolist())
            for row, context, (start, end, _) in zip(references, contexts, sentences, strict=True)
        ]
        rows = []
        for index, logprobs in enumerate(actor.score(contexts, copies, temperature=1.0)):
            period = sentences[index].end - sentences[index].start
            is_copy, target = np.arange(len(logprobs)) >= period, self.decay * np.roll(np.exp(logprobs), period)
            actor.note("repetition/probability", *np.exp(logprobs[is_copy]))
            row = Row(contexts[index], copies[index], mask=is_copy, extras={"target": target})
            rows.append(row.replace(role="repetition", group=index))
        return Collected(rows)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [written.term(), Repetition(form=self.gap_form, roles=("repetition",))]

    def check(self, actor: Actor, problem: Problem) -> None:
        demonstrations.references(actor, [problem], "ditto")

    @property
    def needs_verifier(self) -> bool:
        return False

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, reply = rollout.prompts, rollout.max_new_tokens
        repeated = written.load(count, prompt_tokens + reply, reply, "repetition")._replace(scored=True)
        return [written.load(count, prompt_tokens, reply), repeated]
