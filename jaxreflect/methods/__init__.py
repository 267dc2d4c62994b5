"""One paper a file, and the parts from which to write another. See docs/methods.md."""

from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Teacher, Term, TokenValues
from jaxreflect.methods.actor import Actor
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.distillation.self_distillation import SelfDistillation
from jaxreflect.methods.distillation.terms import Distillation
from jaxreflect.methods.episodes import Episode, Turn, turn_rows
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.playing import Start
from jaxreflect.methods.reflection.stages import Staged
from jaxreflect.methods.rollout import Rollout
from jaxreflect.methods.samples import Graded, Group, Sample
from jaxreflect.methods.spans import Span
from jaxreflect.methods.terms import Likelihood, PolicyGradient, ReferenceKL
from jaxreflect.options import option
from jaxreflect.tasks.problem import Problem, Verdict

__all__ = [
    "GRPO",
    "Actor",
    "Collected",
    "Distillation",
    "Episode",
    "Graded",
    "Group",
    "Likelihood",
    "Load",
    "Method",
    "PolicyGradient",
    "Problem",
    "ReferenceKL",
    "Rollout",
    "Row",
    "Sample",
    "SelfDistillation",
    "Snapshot",
    "Span",
    "Staged",
    "Start",
    "Teacher",
    "Term",
    "TokenValues",
    "Turn",
    "Verdict",
    "option",
    "turn_rows",
]
