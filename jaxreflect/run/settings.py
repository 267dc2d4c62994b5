"""Every config key, as frozen dataclasses."""

import dataclasses
import importlib.util
from collections.abc import Mapping
from typing import Any

from jaxreflect import plugins
from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.sampler import Decoding
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Method
from jaxreflect.methods.parts.picking import Curriculum
from jaxreflect.methods.registry import METHODS, find_method, method_name
from jaxreflect.model.lora import Lora
from jaxreflect.options import build, option
from jaxreflect.rollout import hints
from jaxreflect.rollout.config import Rollout
from jaxreflect.rollout.endpoint_config import EndpointConfig
from jaxreflect.rollout.env_config import EnvConfig
from jaxreflect.run import best
from jaxreflect.run.data_config import DataConfig
from jaxreflect.tasks.verifiers import GradingConfig, describe_verifier

DEFAULT_METHOD = "grpo"


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    name: str = option(
        "",
        "A Hugging Face Hub id, a model folder, a run directory, endpoint:NAME for a model at endpoint.url, or a "
        "built-in model: lab, lab-agent, lab-teacher, lab-vision, puzzles, puzzles-teacher, tiny or tiny-vision.",
    )
    chat: bool = option(True, "Use the model's chat template, if it has one; otherwise prompts are raw text.")
    template_options: dict[str, Any] = option({}, "Variables for the chat template, such as enable_thinking.")
    shape: dict[str, Any] = option({}, "Fields of the model's config.json, so that `plan` needs no download.")
    chat_template: str | None = option(None, "A Jinja chat template in place of the model's. An export carries it too.")
    image_options: dict[str, Any] = option(
        {},
        "Settings of the model's image processor: min_pixels and max_pixels for Qwen, and do_image_splitting, size and "
        "max_image_size for SmolVLM. An export carries them too.",
    )
    train_tower: bool = option(False, "Train the vision tower too. Otherwise it is frozen.")


@dataclasses.dataclass(frozen=True)
class EvalConfig(Decoding):
    every: int = option(0, "Steps between evaluations; 0 evaluates only before and after training.", low=0)
    problems: int = option(200, "Maximum number of problems from each evaluation set; 0 for no evaluation.", low=0)
    samples: int = option(
        1, "Completions for each problem, as for pass@k. They differ only at a temperature above 0.", low=1
    )
    temperature: float = dataclasses.field(default=0.0, kw_only=True)
    attempts: int = option(
        2,
        "The maximum number of attempts at a problem, for a method that retries and for any in an environment.",
        low=2,
    )
    retry_prompt: str | None = option(
        None,
        "For a method that answers once, a retry baseline: each wrong answer is followed by this prompt and a second "
        "attempt.",
    )
    memory: bool = option(True, "Answer with the method's memory, if it has one. False measures the model alone.")

    def __post_init__(self) -> None:
        super().__post_init__()
        hints.check_fields("eval.retry_prompt", self.retry_prompt or "", optional=["problem", "verdict", "feedback"])


@dataclasses.dataclass(frozen=True)
class UntilConfig:
    tokens: int | None = option(
        None,
        "Evaluates in the step in which the total of sampled tokens reaches this number. The run ends before `steps` "
        "once it has reached every `until` key that is set.",
        low=1,
    )
    problems: int | None = option(None, "The same for the total of training problems seen, counting repeats.", low=1)


@dataclasses.dataclass(frozen=True)
class CheckpointConfig:
    every: int = option(50, "Steps between checkpoints; 0 saves only the last step.", low=0)
    keep: int = option(2, "How many of the newest checkpoints are kept.", low=1)
    keep_every: int = option(0, "Checkpoints at multiples of this step are never deleted; 0 for none.", low=0)
    keep_best: Any = option(
        None,
        "Also save and keep the evaluated step with the highest value of this metric, for RUN@best. True means "
        "eval/accuracy, and a minus asks for the lowest, as in -eval/length.",
    )
    accept_changed_code: bool = option(
        False, "Resume even if the code of your reward function, method or environment has changed."
    )

    def __post_init__(self) -> None:
        words = {"true": best.DEFAULT_METRIC, "1": best.DEFAULT_METRIC} | dict.fromkeys(["false", "0", "none", ""])
        metric = words.get(str(self.keep_best).lower(), str(self.keep_best))
        if metric and not metric.removeprefix("-").startswith("eval/"):
            raise UserError(f"checkpoint.keep_best must be a metric such as eval/accuracy, not {self.keep_best!r}.")
        object.__setattr__(self, "keep_best", metric)


@dataclasses.dataclass(frozen=True)
class RolloutLogConfig:
    every: int = option(1, "Log the training rows of the first step and of every this many; 0 for none.", low=0)
    groups: int | None = option(None, "Log only the first this many groups of a step. Default: all.", low=1)
    compress: bool | None = option(
        None, "Write the rollouts with gzip. Default: whenever `every` or `groups` thins the log."
    )

    @property
    def compresses(self) -> bool:
        return (self.every != 1 or self.groups is not None) if self.compress is None else self.compress

    def is_due(self, step: int) -> bool:
        return self.every > 0 and (step == 1 or step % self.every == 0)


@dataclasses.dataclass(frozen=True)
class WandbConfig:
    project: str | None = option(None, "Also log to this Weights & Biases project. Needs the extra `wandb`.")
    entity: str | None = option(None, "The Weights & Biases team or user. Default: your account's.")
    offline: bool = option(False, "Only write local files, which `wandb sync` can upload later.")

    def check(self) -> None:
        if self.project and not importlib.util.find_spec("wandb"):
            raise UserError("wandb.project needs the wandb package. Run: pip install wandb")


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = option(0, "The random seed for the order of the data and for all sampling.", low=0, high=2**32 - 1)
    steps: int = option(100, "Training steps. Raise it to extend a finished run.", low=1)
    epochs: float | None = option(
        None,
        "Passes over the training problems. It decides `steps`, rounded up, unless `steps` is set after it.",
        low=1e-9,
    )
    token_budget: int | None = option(
        None,
        "Ends the run before `steps`, after the step in which the total of sampled tokens reaches this number.",
        low=1,
    )
    turn_budget: int | None = option(
        None,
        "Ends the run before `steps`, after the step in which the total of environment turns reaches this number.",
        low=1,
    )
    verifier: Any = option(
        None,
        "The reward function: a built-in verifier's name, file.py:function or a Python function, or several of "
        "these. Default: the verifier that suits the data.",
    )
    profile_step: int = option(0, "Write a JAX profile of this step, counted from 1; 0 for none.", low=0)
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    env: EnvConfig = dataclasses.field(default_factory=EnvConfig)
    lora: Lora = dataclasses.field(default_factory=Lora)
    grading: GradingConfig = dataclasses.field(default_factory=GradingConfig)
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    rollout: Rollout = dataclasses.field(default_factory=Rollout)
    optimizer: OptimizerConfig = dataclasses.field(default_factory=OptimizerConfig)
    mesh: MeshConfig = dataclasses.field(default_factory=MeshConfig)
    engine: EngineConfig = dataclasses.field(default_factory=EngineConfig)
    checkpoint: CheckpointConfig = dataclasses.field(default_factory=CheckpointConfig)
    eval: EvalConfig = dataclasses.field(default_factory=EvalConfig)
    rollout_log: RolloutLogConfig = dataclasses.field(default_factory=RolloutLogConfig)
    wandb: WandbConfig = dataclasses.field(default_factory=WandbConfig)
    until: UntilConfig = dataclasses.field(default_factory=UntilConfig)
    endpoint: EndpointConfig = dataclasses.field(default_factory=EndpointConfig)
    curriculum: Curriculum = dataclasses.field(default_factory=Curriculum)


@dataclasses.dataclass(frozen=True)
class Resolved:
    """A checked config, with its defaults filled in and its method built."""

    settings: Settings
    method_name: str
    method: Method

    @property
    def has_method_object(self) -> bool:
        """Whether the method was given as a class that no name can find."""
        return self.method_name not in METHODS and not plugins.is_plugin(self.method_name)

    def as_dict(self) -> dict[str, Any]:
        name = type(self.method) if self.has_method_object else self.method_name
        method = {"name": name} | dataclasses.asdict(self.method)
        verifier = self.settings.verifier  # It may be a function, which must not be copied.
        plain = dataclasses.asdict(dataclasses.replace(self.settings, verifier=None, env=EnvConfig()))
        return plain | {"verifier": verifier, "env": self.settings.env.as_dict(), "method": method}

    def record(self) -> dict[str, Any]:
        """The config as it is stored."""
        values, verifier = self.as_dict(), self.settings.verifier
        values["method"]["name"] = self.method_name
        values["data"] = self.settings.data.record()
        values["env"] = self.settings.env.record()
        return values | {"verifier": describe_verifier(verifier) if verifier else None}

    def defaults(self) -> dict[str, Any]:
        return Resolved(Settings(), self.method_name, type(self.method)()).record()


def resolve(config: Any) -> Resolved:
    """Checks a ConfigDict or a dict, and fills in the defaults of the keys that it leaves out."""
    values = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(values, Mapping):
        raise UserError(f"A config must be a ConfigDict or a dict, not {type(config).__name__}.")
    values = dict(values)
    options = values.pop("method", {})
    options = dict(options) if isinstance(options, Mapping) else {"name": options}
    given = options.pop("name", DEFAULT_METHOD)
    return Resolved(build(Settings, values), method_name(given), build(find_method(given), options, "method."))
