"""The keys under `rollout.`."""

import dataclasses
from typing import Literal

from jaxreflect.engine import stops
from jaxreflect.engine.sampler import Sampling
from jaxreflect.errors import UserError
from jaxreflect.options import option

_MOST_REPLIES = 2**22


@dataclasses.dataclass(frozen=True)
class Rollout(Sampling):
    """The config keys of the section `rollout`, as attributes."""

    prompts: int = option(8, "Prompts (problems) in each training step. The batch size is prompts x group_size.", low=1)
    group_size: int = option(8, "Completions sampled for each prompt (num_generations in TRL).", low=1)
    max_prompt_tokens: int | None = option(None, "Longer prompts are refused, and `plan` assumes this length.", low=1)
    cut_off: Literal["wrong", "grade", "mask"] = option(
        "wrong",
        "A truncated completion counts as wrong, is graded by the verifier (grade), or is graded and then left out of "
        "the loss (mask).",
    )
    cut_off_score: float = option(0.0, "Reward of a truncated completion that counts as wrong. Use your lowest reward.")
    max_turns: int = option(8, "In an environment, the maximum number of turns of each player in an episode.", low=1)
    turn_tokens: int = option(
        64, "In an environment, the maximum tokens of one turn. max_new_tokens then limits the whole episode.", low=1
    )
    history: int | None = option(
        None,
        "In an environment, how many earlier turns each turn sees. Each turn is then trained as a separate sequence. "
        "None trains the whole episode as one sequence.",
        low=0,
    )
    lag: int = option(
        0,
        "Partial rollouts: idle sampler slots start the completions of up to this many later steps, and newer "
        "weights finish them. Importance sampling corrects for these off-policy tokens. 0 is on-policy.",
        low=0,
    )
    stop: tuple[str, ...] = dataclasses.field(
        default=(),
        metadata={
            "doc": "Stop strings, such as </search>. A reply or a turn ends with the first one that it writes, and "
            "counts as finished. Text is one string, exactly as typed, unless it is None or a JSON list of strings.",
            "verbatim": True,
        },
    )
    routing_replay: bool = option(
        False, "For a mixture of experts: train each token through the experts that the sampler chose for it (R3)."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "stop", stops.checked(self.stop))
        if (replies := self.prompts * self.group_size) > _MOST_REPLIES:
            raise UserError(
                f"rollout.prompts x rollout.group_size is {replies:,} replies in one step, and a host can hold at most "
                f"{_MOST_REPLIES:,}. Lower them, and raise steps instead."
            )

    @property
    def grades_cut_off(self) -> bool:
        # With a fixed length every reply is truncated, so that cannot count against it.
        return self.cut_off != "wrong" or self.min_new_tokens == self.max_new_tokens
