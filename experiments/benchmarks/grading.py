"""Times the verifier `math` on replies made from the reference solutions of GSM8K and MATH-500.

python experiments/benchmarks/grading.py DATA

DATA holds gsm8k/train.jsonl and math500/test.jsonl. The time is this process's CPU time, which a busy machine changes
little. To time another version, put its checkout first on PYTHONPATH.
"""

import argparse
import json
import random
import time
from pathlib import Path

from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import Problem

ENDINGS = ["So we get $\\boxed{{{}}}$.", "The answer is ${}$.", "That leaves ${}$ in all."]
GROUP_SIZE = 8


def read_solutions(data: Path) -> dict[str, list[tuple[Problem, str]]]:
    """For each data set, its problems, each with its working and no mark of a final answer."""

    def rows(name: str) -> list[dict[str, str]]:
        return [json.loads(line) for line in (data / name).read_text().split("\n") if line]

    grade_school = [(row["question"], *row["answer"].split("#### ")) for row in rows("gsm8k/train.jsonl")]
    return {
        "GSM8K": [(Problem("", question, answer), working) for question, working, answer in grade_school],
        "MATH-500": [
            (Problem("", row["problem"], row["answer"]), row["solution"].replace("\\boxed", ""))
            for row in rows("math500/test.jsonl")
        ],
    }


def make_replies(solutions: list[tuple[Problem, str]], count: int) -> list[tuple[str, Problem]]:
    """Groups of replies to one problem, as in training. About half end with the answer to another problem."""
    generator = random.Random(0)
    replies = []
    while len(replies) < count:
        problem, working = generator.choice(solutions)
        for _ in range(GROUP_SIZE):
            answer = generator.choice([problem, generator.choice(solutions)[0]]).answer
            replies.append((f"{working}\n{generator.choice(ENDINGS).format(answer)}", problem))
    return replies[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--replies", type=int, default=10_000, help="for each data set")
    arguments = parser.parse_args()
    grader, sandbox = GRADERS["math"], SandboxConfig()
    grader.warm_up()
    print("| Data | Replies | Accepted | CPU time, s |\n" + "|---" * 4 + "|")
    for name, solutions in read_solutions(arguments.data).items():
        replies = make_replies(solutions, arguments.replies)
        began = time.process_time()
        accepted = sum(grader.grade(text, problem, sandbox).correct for text, problem in replies)
        print(f"| {name} | {len(replies):,} | {accepted:,} | {time.process_time() - began:.1f} |")


if __name__ == "__main__":
    main()
