"""Opens a policy behind an endpoint, and refuses the keys and methods that need more than text of such a model."""

from collections.abc import Sequence

from jaxreflect.engine.terms import Term
from jaxreflect.errors import UserError, refuse
from jaxreflect.methods.base import Method
from jaxreflect.methods.registry import METHODS
from jaxreflect.model.remote import is_remote
from jaxreflect.rollout.endpoints import Endpoints
from jaxreflect.rollout.remote import RemoteModel
from jaxreflect.run.settings import Settings


def remote_policy(name: str, settings: Settings, endpoints: Endpoints) -> RemoteModel:
    model = settings.model
    local_only = {
        "model.chat": not model.chat,
        "model.chat_template": model.chat_template,
        "lora.rank": settings.lora.rank,
        "rollout.lag": settings.rollout.lag,
    }
    refuse({f"{key} needs a local model, and {name} is not one. Unset it.": it for key, it in local_only.items()})
    policy = RemoteModel.at(endpoints, name, model.template_options, is_policy=True)
    policy.check_sampling(settings.rollout)
    return policy


def require_text_suffices(name: str, method: Method, terms: Sequence[Term], settings: Settings) -> None:
    policy, rollout = settings.model.name, settings.rollout
    if is_remote(policy) and terms:
        frozen = ", ".join(sorted(key for key, kind in METHODS.items() if not kind().terms(Settings().rollout)))
        raise UserError(f"{name} needs gradients, and {policy} gives only text. Use a local model, or one of {frozen}.")
    scored = [load.model or policy for load in method.loads(rollout, 1) if load.scored]
    faults = {
        f"{name} needs the token probabilities of {model}, which gives only text. Use a local model in that role.": True
        for model in (*scored, *sorted(method.teacher_models(rollout)))
        if is_remote(model)
    }
    refuse(faults)
