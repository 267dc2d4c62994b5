"""Times our GRPO steps: step_jaxreflect.py STEPS MICRO_BATCH. The last line printed is their seconds."""

import json
import sys
import tempfile
from pathlib import Path

import work

import jaxreflect


def main(steps: int, micro_batch: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "prompts.jsonl")
        data.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in work.prompts(steps * work.PROMPTS)))
        config = jaxreflect.default_config("grpo")
        config.update(steps=steps, verifier=f"{work.__file__}:reward")
        config.model.update(name=work.MODEL, chat=False)
        config.data.train = data
        config.rollout.update(prompts=work.PROMPTS, group_size=work.GROUP, cut_off="grade")
        config.rollout.update(max_new_tokens=work.NEW_TOKENS, min_new_tokens=work.NEW_TOKENS)
        config.optimizer.learning_rate = work.LEARNING_RATE
        config.engine.update(dtype="float32", micro_batch=micro_batch)
        config.eval.problems = 0
        metrics = jaxreflect.train(config, Path(folder, "run")).metrics
    for line in metrics:
        assert (line["rows/trained"], line["length"]) == (work.PROMPTS * work.GROUP, work.NEW_TOKENS)
    print(json.dumps({"name": "jaxreflect", "seconds": [line["time/step"] for line in metrics]}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
