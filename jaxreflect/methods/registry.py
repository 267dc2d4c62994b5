"""Finds a method by its name."""

import dataclasses
import inspect

from jaxreflect import plugins
from jaxreflect.errors import UserError, unknown
from jaxreflect.methods.agents.gigpo import GiGPO
from jaxreflect.methods.agents.igpo import IGPO
from jaxreflect.methods.agents.lamer import LaMer
from jaxreflect.methods.agents.mr_search import MRSearch
from jaxreflect.methods.agents.pivoarl import PivoARL
from jaxreflect.methods.agents.reflexion import Reflexion
from jaxreflect.methods.agents.retroagent import RetroAgent
from jaxreflect.methods.agents.spiral import SPIRAL
from jaxreflect.methods.agents.starpo_s import StarPOS
from jaxreflect.methods.base import Method
from jaxreflect.methods.distillation.distil import DistIL
from jaxreflect.methods.distillation.drift import DRIFT
from jaxreflect.methods.distillation.experiential import Experiential
from jaxreflect.methods.distillation.failed_opd import FailedOPD
from jaxreflect.methods.distillation.opsd import OPSD
from jaxreflect.methods.distillation.rlcsd import RLCSD
from jaxreflect.methods.distillation.sdar import SDAR
from jaxreflect.methods.distillation.sdpo import SDPO
from jaxreflect.methods.distillation.seed import SEED
from jaxreflect.methods.distillation.self_distillation import SelfDistillation
from jaxreflect.methods.distillation.trace import TRACE
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.reflection.arlcp import ARLCP
from jaxreflect.methods.reflection.critique_grpo import CritiqueGRPO
from jaxreflect.methods.reflection.erl import ERL
from jaxreflect.methods.reflection.expo import ExPO
from jaxreflect.methods.reflection.r3l import R3L
from jaxreflect.methods.reflection.reflect_retry_reward import ReflectRetryReward
from jaxreflect.methods.reflection.reflexicoder import ReflexiCoder
from jaxreflect.methods.reflection.sage import SAGE
from jaxreflect.methods.reflection.score import SCoRe
from jaxreflect.methods.reflection.sdrl import SDRL
from jaxreflect.methods.reflection.srpo import SRPO
from jaxreflect.methods.reflection.svr_r1 import SVRR1
from jaxreflect.methods.replay.ahpo import AHPO
from jaxreflect.methods.replay.knapsack_rl import KnapsackRL
from jaxreflect.methods.replay.replay_buffer import ReplayBuffer
from jaxreflect.methods.replay.rlep import RLEP
from jaxreflect.methods.replay.rloop import RLoop
from jaxreflect.methods.replay.star import STaR
from jaxreflect.methods.self_reward.co_reward import CoReward
from jaxreflect.methods.self_reward.covo import CoVo
from jaxreflect.methods.self_reward.dro_r3 import DROR3
from jaxreflect.methods.self_reward.laser import LaSeR
from jaxreflect.methods.self_reward.restrain import RESTRAIN
from jaxreflect.methods.self_reward.srt import SRT
from jaxreflect.methods.sft import SFT
from jaxreflect.methods.variants.cispo import CISPO
from jaxreflect.methods.variants.dapo import DAPO
from jaxreflect.methods.variants.discovered_po import DiscoveredPO
from jaxreflect.methods.variants.dr_grpo import DrGRPO
from jaxreflect.methods.variants.gspo import GSPO
from jaxreflect.methods.variants.mdpo import MDPO
from jaxreflect.methods.variants.minirl import MiniRL
from jaxreflect.methods.variants.rloo import RLOO

METHODS: dict[str, type[Method]] = {
    "grpo": GRPO,
    "sft": SFT,
    "trace": TRACE,
    "self_distillation": SelfDistillation,
    "opsd": OPSD,
    "sdpo": SDPO,
    "sdar": SDAR,
    "rlcsd": RLCSD,
    "distil": DistIL,
    "seed": SEED,
    "drift": DRIFT,
    "experiential": Experiential,
    "failed_opd": FailedOPD,
    "reflect_retry_reward": ReflectRetryReward,
    "erl": ERL,
    "r3l": R3L,
    "critique_grpo": CritiqueGRPO,
    "sage": SAGE,
    "expo": ExPO,
    "score": SCoRe,
    "srpo": SRPO,
    "reflexicoder": ReflexiCoder,
    "svr_r1": SVRR1,
    "sdrl": SDRL,
    "arlcp": ARLCP,
    "dr_grpo": DrGRPO,
    "dapo": DAPO,
    "gspo": GSPO,
    "rloo": RLOO,
    "cispo": CISPO,
    "minirl": MiniRL,
    "mdpo": MDPO,
    "discovered_po": DiscoveredPO,
    "srt": SRT,
    "co_reward": CoReward,
    "restrain": RESTRAIN,
    "covo": CoVo,
    "laser": LaSeR,
    "dro_r3": DROR3,
    "rlep": RLEP,
    "replay_buffer": ReplayBuffer,
    "knapsack_rl": KnapsackRL,
    "ahpo": AHPO,
    "star": STaR,
    "rloop": RLoop,
    "gigpo": GiGPO,
    "starpo_s": StarPOS,
    "lamer": LaMer,
    "mr_search": MRSearch,
    "pivoarl": PivoARL,
    "igpo": IGPO,
    "retroagent": RetroAgent,
    "reflexion": Reflexion,
    "spiral": SPIRAL,
}


def find_method(name: str) -> type[Method]:
    """A built-in method, or the class `file.py:Name`."""
    if not plugins.is_plugin(name):
        if name not in METHODS:
            raise unknown("method", name, METHODS, "Or give your own as file.py:ClassName.")
        return METHODS[name]
    found = plugins.load_object(name)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise UserError(f"{name} must be a subclass of jaxreflect.methods.Method.")
    if inspect.isabstract(found):
        raise UserError(f"{name} must define {' and '.join(sorted(found.__abstractmethods__))}.")
    fields = {field.name for field in dataclasses.fields(found)} | {
        "paper",
        "uses_verdicts",
        "needs_environment",
        "prompts",
    }
    if set(inspect.get_annotations(found)) - fields and "__dataclass_fields__" not in vars(found):
        raise UserError(f"{name} has options, so it needs the decorator @dataclasses.dataclass(frozen=True).")
    for field in dataclasses.fields(found):
        if field.default is field.default_factory:  # Both are MISSING.
            raise UserError(f"The option {field.name} of {name} needs a default.")
    return found
