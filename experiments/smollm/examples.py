"""Writes the task `requests` with six solved examples before each question, so that SmolLM2-135M is sometimes right.

python experiments/smollm/examples.py
"""

import json
from pathlib import Path

from jaxreflect.tasks.data import load_problems

FOLDER = Path("runs/smollm/data")
# Their wording and arguments are in no problem.
EXAMPLES = {
    "Give Anna a ring.": "phone(Anna)",
    "Is it cold in York?": "weather(York)",
    "Get me some tea.": "buy(tea)",
    "Will it snow in Bern?": "weather(Bern)",
    "We have no rice left.": "buy(rice)",
    "Put me through to Paul.": "phone(Paul)",
}


def main() -> None:
    turns = [{"role": "system", "content": "Reply with one call."}]
    for request, call in EXAMPLES.items():
        turns += [{"role": "user", "content": request}, {"role": "assistant", "content": call}]
    known = load_problems("requests", "train")
    held = list(dict.fromkeys(problem.answer for problem in known))[::6]
    splits = {
        "train": [problem for problem in known if problem.answer not in held],
        "validation": [problem for problem in known if problem.answer in held],
        "test": load_problems("requests", "test"),
    }
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, problems in splits.items():
        rows = [{"prompt": [*turns, *problem.messages], "answer": problem.answer} for problem in problems]
        (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
