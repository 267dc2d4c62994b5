"""Whether GRPO teaches the model `lab-vision` each self-supervised task, on held-out problems.

    python -m experiments vision-tasks            # it resumes, and takes the names of some tasks
    python -m experiments vision-tasks --show     # the stored tables

Each task has one run. Chance is the best that a model can do without looking: one fixed reply to each question,
chosen on the training split. A gain's 95% interval is over the held-out problems, which are paired.
"""

import argparse
import collections
import itertools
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
PROBLEMS = 384
CANDIDATES = 64  # For the best fixed reply.

Scores = dict[str, float]
Result = Mapping[str, Any]
Evaluations = Mapping[str, jaxreflect.Evaluation]  # By the way of decoding, or the control.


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


def measure(model: Any, problems: Sequence[Problem], controls: Sequence[Problem] = ()) -> Evaluations:
    loaded = jaxreflect.load_model(model, max_new_tokens=16)
    ways = {"sampled": (problems, 1.0), "greedy": (problems, 0.0), "shuffled": (controls, 1.0)}
    return {way: loaded.evaluate(data, temperature=heat) for way, (data, heat) in ways.items() if data}


def summary(before: Evaluations, after: Evaluations, key: str, kind: str = "") -> Scores:
    """Means of the replies' `key`, for one kind of question or for all."""
    found = {f"{way} before": evaluation for way, evaluation in before.items()} | dict(after)
    values = {way: [float(it[key]) for it in found[way].replies if kind in ("", it["kind"])] for way in found}
    gain = estimate([new - old for new, old in zip(values["sampled"], values["sampled before"], strict=True)])
    assert gain and gain.margin is not None
    return {name: statistics.fmean(column) for name, column in values.items()} | {"margin": gain.margin}


def result_of(task: str, workdir: Path) -> Result:
    if not (file := workdir / f"{task}.json").exists():
        config = jaxreflect.load_config(f"lab_vision:{task}", {"eval.problems": 0, "checkpoint.every": 0})
        run, problems = jaxreflect.train(config, workdir / task), held_out(task)
        before, after = measure(config.model.name, problems), measure(run, problems, held_out(task, True))
        kinds, blind = dict.fromkeys(problem.columns["kind"] for problem in problems), chance(task)
        result = {
            "task": task,
            "accuracy": summary(before, after, "correct") | {"chance": blind["accuracy"]},
            "score": summary(before, after, "reward") | {"chance": blind["score"]},
            "format": [measured["sampled"]["reward/format"] for measured in (before, after)],
            "kinds": {kind: summary(before, after, "correct", kind) for kind in kinds},
        }
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def table(title: str, lines: Mapping[str, Scores], form: str) -> str:
    def row(name: str, found: Scores) -> list[str]:
        shown = {key: f"{value:{form}}" for key, value in found.items()}
        gain = f"{found['sampled'] - found['sampled before']:+{form}} ± {shown['margin']}"
        sampled = [shown["sampled before"], shown["sampled"], gain, shown["shuffled"]]
        return [name, shown.get("chance", ""), *sampled, shown["greedy before"], shown["greedy"]]

    header = [title, "Chance", "Before", "After", "Gain", "Shuffled images", "Greedy before", "Greedy after"]
    return Table(header, [*itertools.starmap(row, lines.items())]).markdown()


def tables(results: Sequence[Result]) -> list[str]:
    forms = {"accuracy": ".1%", "score": ".2f"}
    overall = [table(key.title(), {it["task"]: it[key] for it in results}, form) for key, form in forms.items()]
    kinds = {f"{it['task']}:{kind}": found for it in results for kind, found in it["kinds"].items()}
    formats = [[it["task"], *(f"{share:.1%}" for share in it["format"])] for it in results]
    return [*overall, table("Accuracy by kind", kinds, ".1%"), Table(["Format", "Before", "After"], formats).markdown()]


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
