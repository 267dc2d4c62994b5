"""Times our steps, through `jaxreflect.train`. compare.py runs it."""

import argparse
import dataclasses
import json
import tempfile
from pathlib import Path

import work

import jaxreflect
from jaxreflect.run.problems import step_problems

HERE = Path(__file__).parent


def main(arguments: argparse.Namespace) -> None:
    own, steps = dataclasses.replace(arguments.work, prompts=arguments.work.prompts * arguments.scale), arguments.steps
    problems = work.problems(own, (steps + 1) * own.prompts, arguments.gsm8k)
    # Written so that our shuffle visits them in the peers' order.
    places = step_problems(range(len(problems)), 0, 0, len(problems))
    lines = [json.dumps(problem) + "\n" for _, problem in sorted(zip(places, problems, strict=True))]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "problems.jsonl").write_text("".join(lines))
        config = jaxreflect.default_config(f"{HERE / 'variants.py'}:{arguments.variant}")
        config.update(steps=steps + 1, verifier=f"{work.__file__}:reward")
        config.method.last_step = steps
        config.model.update(name=arguments.model, chat=False)
        config.data.train = Path(folder, "problems.jsonl")
        config.rollout.update(prompts=own.prompts, group_size=own.group, cut_off="grade")
        config.rollout.update(max_new_tokens=own.new_tokens, min_new_tokens=own.new_tokens * own.fixed)
        config.optimizer.learning_rate = work.LEARNING_RATE
        config.engine.update(dtype=own.dtype, micro_batch=arguments.micro_batch)
        if own.device == "cuda":
            config.engine.update(wave=own.prompts * own.group, head_chunk=2048)
            config.mesh.update(platform="gpu", fsdp=1)
        config.eval.problems = 0
        try:
            jaxreflect.train(config, Path(folder, "run"))
        except SystemExit as end:
            if not isinstance(measured := end.code, dict):
                raise
        metrics = [json.loads(line) for line in Path(folder, "run", "metrics.jsonl").read_text().splitlines()]
    assert not own.fixed or {line["rows/trained"] for line in metrics} == {own.prompts * own.group}
    names = {"step": "time/step", "sampling": "time/collect", "length": "length", "flat": "flat_groups"}
    names |= {"annotation": "time/annotate", "trained": "tokens/trained", "compiles": "time/compile"}
    steps = [{name: line.get(key, 0) for name, key in names.items()} for line in metrics]
    work.report("jaxreflect", measured["began"], steps, measured["memory"])


if __name__ == "__main__":
    parser = work.parser()
    parser.add_argument("--variant", default="Measured", help="a class in variants.py")
    parser.add_argument("--scale", type=int, default=1, help="multiplies the prompts of a step")
    main(parser.parse_args())
