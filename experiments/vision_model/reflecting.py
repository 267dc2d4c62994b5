"""Teaches `lab-vision` to answer, reflect and answer again in one reply, and then trains it with SRPO.

    python -m experiments vision-reflecting

The shipped model has not seen that format, so it needs this SFT first, as the paper's models do.
"""

import argparse
import random
from pathlib import Path

import corpus

import jaxreflect
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.lab import prompts

STEPS, ROWS = 200, 16


def example(rng: random.Random) -> dict[str, str]:
    writer = corpus.Writer(corpus.problem_of("shapes", rng), rng, corpus.LAPSES)
    verdict = GRADERS["shapes"].grade(first := writer.answer(), writer.problem, SandboxConfig())
    reflection, second = (prompts.RIGHT, first) if verdict.correct else (prompts.WRONG, writer.answer(verdict.feedback))
    return {
        "prompt": writer.noted(prompts.SELF_CORRECT),
        "solution": f"{first}<reflection>{reflection}</reflection>{second}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workdir", type=Path, default=Path("runs/vision-reflecting"))
    workdir, rng = parser.parse_args().workdir, random.Random("reflecting")
    keys = {"steps": STEPS, "rollout.prompts": ROWS, "optimizer.learning_rate": 1e-3, "eval.problems": 0}
    rows = [example(rng) for _ in range(STEPS * ROWS)]
    jaxreflect.train(jaxreflect.load_config("lab_vision:sft", keys | {"data.train": rows}), workdir / "start")
    keys = {"model.name": str(workdir / "start"), "steps": 20, "eval.problems": 0}
    lines = jaxreflect.train(jaxreflect.load_config("lab_vision:srpo", keys), workdir / "srpo").metrics
    for line in (lines[0], lines[-1]):
        print({key: line[key] for key in ("step", "reflection/count", "retry/first_accuracy", "retry/second_accuracy")})


if __name__ == "__main__":
    main()
