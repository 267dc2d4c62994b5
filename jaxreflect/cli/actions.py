"""What each command does and prints. Each imports what it needs, so that `--help` does not wait for JAX."""

import json
import sys
from argparse import Namespace

from jaxreflect.errors import UserError


def train(arguments: Namespace) -> None:
    from jaxreflect.run.launching import train

    print(train(arguments.config, arguments.workdir, origin=arguments.origin, overrides=arguments.overrides))


def plan(arguments: Namespace) -> None:
    from jaxreflect.plan import budget, report, slices
    from jaxreflect.run import config, settings

    platform = "tpu" if arguments.gpu is None else "gpu"
    target = slices.find_slice(getattr(arguments, platform), platform)
    resolved = settings.resolve(config.load_config(arguments.config, arguments.overrides))
    record = report.record(budget.make_plan(resolved, target))
    print(json.dumps(record, indent=2) if arguments.json else report.text(record), flush=True)
    if not record["fits"]:
        raise SystemExit(1)


def generate(arguments: Namespace) -> None:
    from jaxreflect.run.commands import inference

    choices = arguments.revise, arguments.memory, arguments.image
    reply = inference.generate(arguments.model, arguments.prompt, arguments.overrides, *choices)
    if sys.stdout.isatty():  # A model's control characters must not drive the terminal.
        reply = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in reply)
    print(reply)


def evaluate(arguments: Namespace) -> None:
    from jaxreflect.run.commands import inference
    from jaxreflect.run.evaluation.result import table

    choices = arguments.replies, arguments.revise, arguments.best_of_n, arguments.memory
    result = inference.evaluate(arguments.model, arguments.data, arguments.overrides, *choices)
    print(json.dumps(result) if arguments.json else table(result))


def data(arguments: Namespace) -> None:
    from jaxreflect.options import build
    from jaxreflect.tasks.data import Columns, load_problems, problem_record

    columns = {key.removeprefix("data.columns."): name for key, name in arguments.overrides.items()}
    for problem in load_problems(arguments.data, "train", build(Columns, columns, "data.columns.")):
        print(json.dumps(problem_record(problem)))


def grade(arguments: Namespace) -> None:
    from jaxreflect.run.commands.grade import grade

    for record in grade(arguments.file, arguments.response_column, arguments.overrides):
        print(json.dumps(record))


def export(arguments: Namespace) -> None:
    from jaxreflect.run.commands.export import export

    print(export(arguments.workdir, arguments.out, arguments.dtype, adapter=arguments.adapter, memory=arguments.memory))


def methods(arguments: Namespace) -> None:
    from jaxreflect.methods.registry import METHODS
    from jaxreflect.run.commands import catalogue

    name = arguments.name
    if not name and (arguments.all or arguments.group is not None):
        raise UserError("--all and --group show the keys of one method. Name it, as in: jaxreflect methods grpo --all")
    if arguments.json:
        print(json.dumps([*map(catalogue.entry, [name] if name else METHODS)], indent=2))
    elif arguments.group is not None:
        print(catalogue.group_explanation(name, arguments.group))
    else:
        print(catalogue.explanation(name, all_keys=arguments.all) if name else catalogue.listing())
