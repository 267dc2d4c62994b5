"""DRIFT's rhythm gate, which confines the weight of `WeightedPolicy` to the tokens at which a response is decided."""

import dataclasses
from collections.abc import Mapping

import jax

from jaxreflect.engine.terms import Term, TokenValues
from jaxreflect.losses import teaching
from jaxreflect.methods.parts.teacher_terms import STRENGTH, WeightedPolicy
from jaxreflect.methods.parts.terms import entropy
from jaxreflect.options import option


@dataclasses.dataclass(frozen=True)
class RhythmOptions:
    """DRIFT's rhythm gate."""

    rhythm_window: int = option(
        8,
        "The tokens on each side over which a drop in entropy is measured; 0 leaves the gate open.",
        low=0,
        formerly=0,
    )
    rhythm_scale: float = option(0.25, "The teacher's lead in that drop, in nats, that opens the gate fully.", low=1e-9)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RhythmPolicy(WeightedPolicy):
    """Each token's loss has the weight `1 + s g (b - 1)`, where `g` is `teaching.rhythm_gate`."""

    window: int
    scale: float

    def reduce(self, logits: jax.Array, teacher_logits: jax.Array | None) -> Mapping[str, jax.Array]:
        assert teacher_logits is not None
        fixed = jax.lax.stop_gradient({"entropy": logits, "teacher_entropy": teacher_logits})
        entropies = jax.tree.map(entropy, fixed)
        return {**super().reduce(logits, teacher_logits), **entropies}

    def _gate(self, values: TokenValues) -> jax.Array:
        entropies = values.reduced["entropy"], values.reduced["teacher_entropy"]
        return teaching.rhythm_gate(*entropies, values.active, window=self.window, scale=self.scale)

    def _weight(self, values: TokenValues) -> jax.Array:
        return super()._weight(values._replace(extras={STRENGTH: values.extras[STRENGTH] * self._gate(values)}))

    def statistics(self, values: TokenValues) -> Mapping[str, jax.Array]:
        return {**super().statistics(values), "gate": self._gate(values)}


def gated(term: Term, options: RhythmOptions) -> Term:
    """A `WeightedPolicy`, behind the gate if there is one."""
    if not options.rhythm_window:
        return term
    return RhythmPolicy(**vars(term), window=options.rhythm_window, scale=options.rhythm_scale)
