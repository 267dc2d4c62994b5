"""What a method acts through on the host: the actor, and the samples and episodes that it gives back."""

from jaxreflect.engine.rows import Row
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.rollout.actor import Actor
from jaxreflect.rollout.config import Rollout
from jaxreflect.rollout.episodes import Episode, Turn, View
from jaxreflect.rollout.playing import Start
from jaxreflect.rollout.samples import Graded, Group, Sample
from jaxreflect.rollout.views import Situation
from jaxreflect.tasks.environments import Environment
from jaxreflect.tasks.problem import Problem, Verdict

__all__ = [
    "Actor",
    "Environment",
    "Episode",
    "Graded",
    "Group",
    "Problem",
    "Rollout",
    "Row",
    "Sample",
    "Situation",
    "Start",
    "Tokens",
    "Turn",
    "Verdict",
    "View",
]
