"""The lab's problems, named as `lab[:hard][:SPLIT][:OPTION=VALUE...]`."""

import dataclasses
import random
import zlib
from collections.abc import Sequence

from jaxreflect.errors import UserError, unknown
from jaxreflect.options import build, option
from jaxreflect.tasks.lab import language, prompts
from jaxreflect.tasks.problem import Chain, Problem

# With their usual sizes. A run sees each training problem four times, which methods with a memory need.
SPLITS = {"train": 160, "validation": 1024, "test": 1024}
_DRAWS_PER_PROBLEM = 100


@dataclasses.dataclass(frozen=True)
class Difficulty:
    steps: int = option(3, "Words in a problem. The lab model has seen two to four.", low=1, high=8)
    words: int = option(48, "How many of the familiar words occur.", low=8, high=len(language.FAMILIAR))
    misleading: int = option(0, "Steps with a word that means neither of its known senses.", low=0, high=8)
    size: int | None = option(None, "Problems in the split; None for its usual number, or all there are.", low=1)


def split_of(chain: Chain) -> str:
    """A hash picks it, so that no option can put a problem into two."""
    digit = zlib.crc32(f"{chain.start} {' '.join(chain.words)}".encode()) % 10
    return {0: "test", 1: "validation"}.get(digit, "train")


def question(chain: Chain, wording: int) -> str:
    template = prompts.QUESTIONS[wording % len(prompts.QUESTIONS)]
    return template.format(start=chain.start, words=" ".join(chain.words))


def true_steps(chain: Chain) -> list[language.Step]:
    return language.solve(chain.start, chain.words, [language.MEANINGS[word] for word in chain.words])


def held_out(spec: str) -> str:
    kept = [part for part in spec.split(":") if part and part not in SPLITS and not part.startswith("size=")]
    return ":".join(["lab", *kept, "test"])


def problems(spec: str, default_split: str) -> list[Problem]:
    """`spec` is what follows `lab:`."""
    split, difficulty = _parse([part for part in spec.split(":") if part], default_split)
    rng, chains, size = random.Random(split), dict[Chain, None](), difficulty.size or SPLITS[split]
    misleading = language.MISLEADING[: max(difficulty.words // 4, difficulty.misleading)]
    for _ in range(size * _DRAWS_PER_PROBLEM):
        words = rng.sample(language.FAMILIAR[: difficulty.words], difficulty.steps - difficulty.misleading)
        words += rng.sample(misleading, difficulty.misleading)
        chain = Chain(rng.randrange(10), tuple(rng.sample(words, len(words))))
        if split_of(chain) == split:
            chains[chain] = None
        if len(chains) == size:
            break
    if len(chains) < (difficulty.size or 1):
        raise UserError(f"lab:{spec} has only {len(chains)} problems in its {split} split. Lower size, or raise steps.")
    return [_problem(f"lab:{split}:{index}", own, index) for index, own in enumerate(chains)]


def _parse(parts: Sequence[str], split: str) -> tuple[str, Difficulty]:
    options: dict[str, str] = {}
    for part in parts:
        key, equals, value = ("misleading=1" if part == "hard" else part).partition("=")
        if equals:
            options[key] = value
        elif (split := part) not in SPLITS:
            raise unknown("split of lab:", part, (*SPLITS, "hard"))
    difficulty = build(Difficulty, options, "lab:")
    if difficulty.misleading > difficulty.steps:
        raise UserError(f"lab:misleading must be at most steps, which is {difficulty.steps}.")
    return split, difficulty


def _problem(name: str, chain: Chain, wording: int) -> Problem:
    steps = true_steps(chain)
    prompt, answer, solution = question(chain, wording), str(steps[-1].result), language.written(steps)
    columns = {"prompt": prompt, "answer": answer, "paraphrase": question(chain, wording + 1)}
    columns["hint"] = language.advice([steps[language.key_step(steps)]])
    return Problem(name, prompt, answer, solution, columns, target=chain, verifier="lab")
