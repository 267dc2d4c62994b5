"""The base of the methods that train on pairs of replies with DPO's loss, wherever the pairs come from."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from jaxreflect.engine.terms import Teacher, Term
from jaxreflect.errors import refuse
from jaxreflect.methods.base import Method, Snapshot
from jaxreflect.methods.parts import prompts
from jaxreflect.methods.parts.pair_terms import Form, Preference
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout


@dataclasses.dataclass(frozen=True)
class PreferenceOptions:
    """The loss on a pair: DPO's, IPO's or SimPO's."""

    form: Form = option("dpo", "The loss: dpo, ipo or simpo.")
    beta: float = option(
        0.1, "The scale of the margin. A higher one keeps the policy nearer the initial model.", low=1e-9
    )
    target_margin: float = option(0.5, "For form=simpo: the margin (gamma) that the preferred reply has to exceed.")
    label_smoothing: float = option(0.0, "The share of the preferences that is taken to be wrong.", low=0, high=0.5)


@dataclasses.dataclass(frozen=True)
class OnPairs(PreferenceOptions, Method):
    """A subclass writes `collect`, which ends in `pairs.rows`, and `loads`."""

    prompts: ClassVar[Mapping[str, Sequence[str]]] = {}  # As in `Staged`.

    def __post_init__(self) -> None:
        refuse({"method.form=ipo has no label_smoothing. Set it to 0.": self.form == "ipo" and self.label_smoothing})
        prompts.check_options(self.prompts, self)

    def preference(self, teacher: Teacher = Teacher("reference")) -> Preference:  # noqa: B008
        """The term, with `teacher` as the `p_ref` that SimPO does without."""
        shape: dict[str, Any] = {"form": self.form, "beta": self.beta, "smoothing": self.label_smoothing}
        if self.form == "simpo":
            return Preference(teacher=None, target_margin=self.target_margin, **shape)
        return Preference(teacher=teacher, **shape)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [self.preference()]

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {} if self.form == "simpo" else {"reference": Snapshot()}

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        self.check_room(actor, problem)
