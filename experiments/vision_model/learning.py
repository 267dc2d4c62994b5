"""Whether GRPO teaches the model `lab-vision` each self-supervised task, on held-out problems.

    python -m experiments vision-tasks            # it resumes, and takes the names of some tasks
    python -m experiments vision-tasks --show     # the stored tables

Chance is the best that a model can do without looking: one fixed reply to each question, chosen on the training split.
"""

import argparse
import collections
import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jaxreflect
from jaxreflect import images
from jaxreflect.configs.lab_vision import TASKS
from jaxreflect.lab.estimates import estimate
from jaxreflect.lab.tables import Table
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import Problem, Verdict

NAMES = [name for name in TASKS if name != "shapes"]
RESULTS = Path(__file__).parents[1] / "results/vision-tasks.jsonl"
SEEDS, PROBLEMS, CANDIDATES = 3, 384, 64

Scores = dict[str, float]
Result = Mapping[str, Any]


def held_out(task: str, shuffled: bool = False) -> list[Problem]:
    return jaxreflect.load_problems(f"{TASKS[task].source}:test:size={PROBLEMS}:shuffled={shuffled}")


def chance(task: str) -> Scores:
    def wording(problem: Problem) -> str:
        return images.replaced(problem.question, lambda key: "")

    def grade(reply: str, problem: Problem) -> Verdict:
        return GRADERS[task].grade(reply, problem, SandboxConfig())

    alike = collections.defaultdict(list)
    for problem in jaxreflect.load_problems(TASKS[task].source):
        alike[wording(problem)].append(problem)

    def mean_of_best(field: str) -> float:
        def best(problems: Sequence[Problem]) -> str:
            replies = dict.fromkeys(str(problem.reference) for problem in problems[:CANDIDATES])
            return max(replies, key=lambda reply: sum(getattr(grade(reply, it), field) for it in problems))

        fixed = {asked: best(problems) for asked, problems in alike.items()}
        return statistics.fmean(getattr(grade(fixed[wording(it)], it), field) for it in held_out(task))

    return {"accuracy": mean_of_best("correct"), "score": mean_of_best("score")}


def measure(model: Any, problems: Sequence[Problem], controls: Sequence[Problem]) -> dict[str, Scores]:
    loaded = jaxreflect.load_model(model, max_new_tokens=16)

    def scores(data: Sequence[Problem], temperature: float) -> Scores:
        found, by_kind = loaded.evaluate(data, temperature=temperature), collections.defaultdict(list)
        for reply in found.replies:
            by_kind[f"kind/{reply['kind']}"].append(reply["correct"])
        overall = {"accuracy": found["accuracy"], "score": found["reward"], "format": found["reward/format"]}
        return overall | {kind: statistics.fmean(marks) for kind, marks in by_kind.items()}

    return {"sampled": scores(problems, 1.0), "greedy": scores(problems, 0.0), "shuffled": scores(controls, 1.0)}


def result_of(task: str, workdir: Path) -> Result:
    if not (file := workdir / f"{task}.json").exists():
        data, keys = (held_out(task), held_out(task, shuffled=True)), {"eval.problems": 0, "checkpoint.every": 0}
        configs = [jaxreflect.load_config(f"lab_vision:{task}", keys | {"seed": seed}) for seed in range(SEEDS)]
        runs = [jaxreflect.train(config, workdir / f"{task}-{config.seed}") for config in configs]
        before, *after = (measure(model, *data) for model in (configs[0].model.name, *runs))
        file.write_text(json.dumps({"task": task, "chance": chance(task), "before": before, "after": after}))
    return json.loads(file.read_text())


def tables(results: Sequence[Result]) -> list[str]:
    def before_and_after(result: Result, decoding: str, metric: str, form: str = ".1%") -> list[str]:
        after = estimate([seed[decoding][metric] for seed in result["after"]])
        assert after
        return [f"{result['before'][decoding][metric]:{form}}", f"{after.mean:{form}} ± {after.margin:{form}}"]

    def overall(metric: str, form: str) -> Table:
        rows = [
            [
                result["task"],
                f"{result['chance'][metric]:{form}}",
                *before_and_after(result, "sampled", metric, form),
                before_and_after(result, "shuffled", metric, form)[1],
                *before_and_after(result, "greedy", metric, form),
            ]
            for result in results
        ]
        return Table(
            [metric.title(), "Chance", "Before", "After", "Shuffled images", "Greedy, before", "Greedy, after"], rows
        )

    kinds = [
        [
            f"{result['task']}:{key.removeprefix('kind/')}",
            *before_and_after(result, "sampled", key),
            before_and_after(result, "shuffled", key)[1],
        ]
        for result in results
        for key in sorted(result["before"]["sampled"])
        if key.startswith("kind/")
    ]
    formats = [[result["task"], *before_and_after(result, "sampled", "format")] for result in results]
    shown = (
        overall("accuracy", ".1%"),
        overall("score", ".2f"),
        Table(["Kind", "Before", "After", "Shuffled images"], kinds),
    )
    return [table.markdown() for table in (*shown, Table(["Right format", "Before", "After"], formats))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", help="default: all")
    parser.add_argument("--workdir", type=Path, default=Path("runs/vision-tasks"))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--show", action="store_true", help="print the stored results, and train nothing")
    mode.add_argument("--save", action="store_true", help="store the results of all tasks")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(NAMES):
        parser.error(f"{min(unknown)} is none of {', '.join(NAMES)}")
    if arguments.save and arguments.tasks:
        parser.error("--save stores all tasks, so name none")
    chosen = arguments.tasks or NAMES
    if arguments.show:
        results = [result for result in map(json.loads, RESULTS.read_text().splitlines()) if result["task"] in chosen]
    else:
        results = [result_of(task, arguments.workdir) for task in chosen]
    if arguments.save:
        RESULTS.write_text("".join(json.dumps(result) + "\n" for result in results))
    print(*tables(results), sep="\n\n")


if __name__ == "__main__":
    main()
