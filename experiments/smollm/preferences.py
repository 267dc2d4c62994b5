"""DPO on SmolLM2-135M, from a file in TRL's conversational layout.

    python -m experiments smollm-dpo

Each pair prefers the right call for one of the quickstart's requests to the same argument in another tool. The held-out
pairs have other arguments. It has one seed and an untuned learning rate, so it is a check that DPO learns, and no more.
"""

import argparse
import json
import random
from pathlib import Path

import jaxreflect
from jaxreflect.tasks.data.generated import requests

FOLDER = Path("runs/smollm/dpo")
TOOLS = ("phone", "weather", "buy")


def write_pairs(split: str) -> str:
    rng, lines = random.Random(split), []
    for problem in requests(split):
        tool, _, rest = str(problem.answer).partition("(")
        calls = {"chosen": tool, "rejected": rng.choice([other for other in TOOLS if other != tool])}
        replies = {side: [{"role": "assistant", "content": f"{name}({rest}"}] for side, name in calls.items()}
        lines.append(json.dumps({"prompt": [{"role": "user", "content": problem.question}], **replies}) + "\n")
    (file := FOLDER / f"{split}.jsonl").write_text("".join(lines))
    return str(file)


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    keys = {"data.train": write_pairs("train"), "data.eval": write_pairs("test"), "eval.problems": 96}
    keys |= {"steps": 12, "rollout.max_new_tokens": 12, "optimizer.learning_rate": 2e-5, "checkpoint.every": 0}
    for line in jaxreflect.train(jaxreflect.load_config("quickstart:dpo", keys), FOLDER / "run").metrics:
        print({key: value for key, value in line.items() if key in ("step", "loss") or "pair" in key})


if __name__ == "__main__":
    main()
