"""What each command does and prints. Each imports what it needs, so that `--help` does not wait for JAX."""

import json
import sys
from argparse import Namespace

from jaxreflect.errors import UserError

_TURNS = "{turns:.1f} on average; {ended_by_turns:.1%} ran out of turns, and {ended_by_tokens:.1%} of tokens"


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

    reply = inference.generate(arguments.model, arguments.prompt, arguments.overrides, arguments.revise)
    if sys.stdout.isatty():  # A model's control characters must not drive the terminal.
        reply = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in reply)
    print(reply)


def evaluate(arguments: Namespace) -> None:
    from jaxreflect.run.commands import inference

    result = inference.evaluate(
        arguments.model, arguments.data, arguments.overrides, arguments.replies, arguments.revise, arguments.best_of_n
    )
    if arguments.json:
        print(json.dumps(result))
        return
    sampling = "{samples} at temperature {temperature:g}" if result["temperature"] else "{samples}, greedy"
    lines = {
        "problems": "{problems}, graded by {verifier}",
        "samples": sampling,
        "accuracy": "{accuracy:.1%} (95% interval {accuracy_low:.1%} to {accuracy_high:.1%})",
        **{key: f"{{{key}:.1%}}" for key in result if key.startswith("pass@")},
        **({"turns": _TURNS} if "turns" in result else {"majority": "{majority:.1%}"}),
        **({"best of n": "{best_of_n:.1%}, by the model's own rating"} if "best_of_n" in result else {}),
        "length": "{length:.1f} tokens on average, {longest:.0f} at most",
        "cut off": "{cut_off:.1%} at "
        + ("{turn_tokens} tokens a turn" if "turns" in result else "{max_new_tokens} tokens"),
        "unscored": "{unscored:.1%}",
    }
    for name, line in lines.items():
        print(f"{name:<10}{line.format_map(result)}")
    second = {
        "accuracy": "{first_accuracy:.1%}, then {second_accuracy:.1%}, for {tokens:.1f} tokens in all",
        "mended": "{wrong_to_right:.1%} of all; {wrong_to_wrong:.1%} stayed wrong",
        "broken": "{right_to_wrong:.1%} of all; {right_to_right:.1%} stayed right",
        "majority": "{majority:.1%} among {majority_votes:.1f} plain answers, for {majority_tokens:.1f} tokens",
    }
    resampled = {
        "resampled": "{until_right:.1%} with plain answers until one is right, for {until_right_tokens:.1f} tokens"
    }
    for mode, how, own in (("alone", "without the verifier", second), ("told", "told the verdict", second | resampled)):
        if mode in result:
            print(f"\nA second attempt, {how}:")
            own = {name: line for name, line in own.items() if name != "majority" or name in result[mode]}
            own |= {key: f"{{{key}:.1%}}" for key in result[mode] if "@" in key}
            print("\n".join(f"{name:<10}{line.format_map(result[mode])}" for name, line in own.items()))


def data(arguments: Namespace) -> None:
    from jaxreflect.tasks.data import Columns, load_problems, problem_record

    columns = {key.removeprefix("data.columns."): name for key, name in arguments.overrides.items()}
    for problem in load_problems(arguments.data, "train", Columns(**columns)):
        print(json.dumps(problem_record(problem)))


def grade(arguments: Namespace) -> None:
    from jaxreflect.run.commands.grade import grade

    for record in grade(arguments.file, arguments.response_column, arguments.overrides):
        print(json.dumps(record))


def export(arguments: Namespace) -> None:
    from jaxreflect.run.commands.export import export

    print(export(arguments.workdir, arguments.out, arguments.dtype))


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
