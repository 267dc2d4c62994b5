"""One paper a file, and the parts from which to write another. See docs/contributing/adding-a-paper.md."""

from jaxreflect.engine.rows import Row
from jaxreflect.engine.terms import Teacher, Term, TokenValues
from jaxreflect.methods.base import Collected, Load, Method, Snapshot, TrainedModel
from jaxreflect.methods.distillation.self_distillation import SelfDistillation
from jaxreflect.methods.entries import Entry, new_entry
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts.credit import RewardPart, credit_by_parts
from jaxreflect.methods.parts.derived import attempt_derived
from jaxreflect.methods.parts.pair_terms import Preference
from jaxreflect.methods.parts.spans import Span
from jaxreflect.methods.parts.teacher_terms import Distillation
from jaxreflect.methods.parts.terms import Likelihood, PolicyGradient, ReferenceKL
from jaxreflect.methods.parts.turn_control import going_on, play_by_turns, start_after
from jaxreflect.methods.parts.written import Piece, written_row
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.config import Rollout
from jaxreflect.rollout.episodes import Episode, Turn, View, turn_rows
from jaxreflect.rollout.playing import Start
from jaxreflect.rollout.samples import Graded, Group, Sample
from jaxreflect.rollout.views import Situation
from jaxreflect.tasks.problem import Problem, Verdict

__all__ = [
    "GRPO",
    "Actor",
    "Collected",
    "Distillation",
    "Entry",
    "Episode",
    "Graded",
    "Group",
    "Likelihood",
    "Load",
    "Method",
    "Piece",
    "PolicyGradient",
    "Preference",
    "Problem",
    "ReferenceKL",
    "RewardPart",
    "Rollout",
    "Row",
    "Sample",
    "SelfDistillation",
    "Situation",
    "Snapshot",
    "Span",
    "Staged",
    "Start",
    "Teacher",
    "Term",
    "TokenValues",
    "TrainedModel",
    "Turn",
    "Verdict",
    "View",
    "attempt_derived",
    "credit_by_parts",
    "going_on",
    "new_entry",
    "option",
    "play_by_turns",
    "start_after",
    "turn_rows",
    "written_row",
]
