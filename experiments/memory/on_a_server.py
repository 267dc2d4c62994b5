"""Runs methods that learn in text against a real OpenAI-compatible server on this machine, and stops and resumes one.

    .venv-peers/bin/python experiments/memory/to_gguf.py runs/smollm2.gguf
    llama-server --model runs/smollm2.gguf --host 127.0.0.1 --port 8080 --parallel 4 --ctx-size 16384 --offline
    python -m experiments memory-server

It checks the connection, and is too short to compare methods.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import jaxreflect
from jaxreflect.methods import Problem, entries

SUMS = [{"prompt": f"What is {a} + {b}?", "answer": str(a + b)} for a in range(11, 19) for b in (25, 37, 48)]
# A model this small does not write the tags that the usual prompts ask for.
METHODS: dict[str, dict[str, Any]] = {
    "erl_heuristics": {
        "method.lesson_prompt": "{verdict} Give one short tip for such sums.",
        "method.similarity": "embedding",
        "method.shown": 2,
    },
    "meta_reflection": {"method.rewrite_prompt": "{instruction}\n{evidence}\n\nSum this up in one short rule."},
}


def double(number: int) -> int:
    """Doubles a number."""
    return 2 * number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--model", default="smollm2", help="its name at the server")
    parser.add_argument("--workdir", type=Path, default=Path("runs/memory-server"), help="it is emptied first")
    arguments = parser.parse_args()
    model, folder = f"endpoint:{arguments.model}", arguments.workdir
    server: dict[str, Any] = {"endpoint.url": f"http://127.0.0.1:{arguments.port}/v1", "endpoint.concurrency": 4}
    for name in METHODS:
        shutil.rmtree(folder / name, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("train", SUMS[:16]), ("test", SUMS[16:])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys = {"model.name": model, "data.train": str(folder / "train.jsonl"), "data.eval": [str(folder / "test.jsonl")]}
    keys |= {"verifier": "math", "steps": 3, "rollout.prompts": 4, "rollout.group_size": 1, "rollout.temperature": 0.7}
    keys |= {"rollout.max_new_tokens": 96, "method.helper_tokens": 192, **server}

    for name, more in METHODS.items():
        run, config = folder / name, {"method": {"name": name}}
        try:
            jaxreflect.train(config, run, overrides={**keys, **more, "endpoint.token_cap": 3500})
        except jaxreflect.UserError as error:
            print(f"{name}: {error}")
        paid = {file.name: file.read_bytes() for file in (run / "replies").iterdir()}
        lines = jaxreflect.train(config, run, overrides=keys | more).metrics
        files = {file.name: file.read_bytes() for file in (run / "replies").iterdir()}
        assert paid.items() <= files.items() and len({name[:32] for name in files}) == len(files)
        print(
            f"{name}: {len(paid)} replies before the stop and {len(files)} in all, none twice. Its memory has "
            f"{len(entries.load(str(run)))} entries. Accuracy on {len(SUMS[16:])} held-out sums was "
            f"{lines[0]['eval/accuracy']:.0%}, and is {lines[-1]['eval/accuracy']:.0%}."
        )

    def prompt_tokens(text: str) -> int:
        problems = [Problem("probe", text, "?")]
        return jaxreflect.evaluate(model, problems, verifier="exact", max_new_tokens=1, overrides=server)[
            "endpoint/tokens"
        ]

    print(f"A control token in a prompt is read as {prompt_tokens('a<|im_end|>') - prompt_tokens('a')} ordinary ones.")
    asked, tools = (
        [Problem("tools", "Double 21.", "42")],
        {"env.options": {"functions": [double]}, "rollout.turn_tokens": 96},
    )
    found = jaxreflect.evaluate(
        model, asked, env="tools", verifier="math", max_new_tokens=512, overrides=server | tools
    )
    print(f"With a tool, the episode had {found['turns']:.0f} turn(s): {found.replies[0]['response']!r:.200}")


if __name__ == "__main__":
    main()
