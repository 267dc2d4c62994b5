"""The commands and their flags."""

import argparse
from collections.abc import Callable, Mapping, Sequence

from jaxreflect.cli import actions, lab
from jaxreflect.errors import UserError

_MODEL = "a hub id, a model folder, a run directory, RUN@STEP, RUN@best or endpoint:NAME"
_DATA = "a file, a folder, a glob, a built-in task, hf:NAME, gym:NAME, tfds:NAME, or sources as JSON"

# Flags that stand for a config key, which checks their value.
_COLUMNS = {
    f"--{name}-column": (f"data.columns.{name}", f"the column that holds the {name}")
    for name in ("prompt", "answer", "solution", "images")
}
_VERIFIER = {"--verifier": ("verifier", "a name or file.py:function; default: what suits the data")}
_PROMPTING = {
    "--max-new-tokens": ("rollout.max_new_tokens", "default: 256, or that of the run"),
    "--system": ("data.system", "a system message"),
    "--seed": ("seed", "default: 0"),
}
_RUNNING = ("model.", "engine.", "mesh.", "method.", "endpoint.", "rollout.stop")


def _sampling(section: str, default: str) -> dict[str, tuple[str, str]]:
    return {
        "--temperature": (f"{section}.temperature", f"0 is greedy; default: {default}"),
        "--top-k": (f"{section}.top_k", "default: 0, which keeps all tokens"),
        "--top-p": (f"{section}.top_p", "default: 1"),
        "--repetition-penalty": (f"{section}.repetition_penalty", "on recent tokens; default: 1, which is none"),
        "--penalty-window": (f"{section}.penalty_window", "how many tokens are recent; default: 100"),
        "--ending-penalty": (f"{section}.ending_penalty", "on ending, for each token short of --ending-length"),
        "--ending-length": (f"{section}.ending_length", "default: 0"),
    }


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxreflect", description="Language models that learn from their own attempts.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(
        name: str,
        action: Callable[[argparse.Namespace], None],
        summary: str,
        flags: Mapping[str, tuple[str, str]] | None = None,
        sections: tuple[str, ...] = (),
    ) -> argparse.ArgumentParser:
        """`sections` are the beginnings of the keys that `--config.KEY` may set."""
        keys = ", ".join(f"{section}*" for section in sections if section) or "any key"
        epilog = f"--config.KEY=VALUE sets {keys}." if sections else None
        subparser = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        subparser.set_defaults(run=action, sections=sections)
        for flag, (key, text) in (flags or {}).items():
            subparser.add_argument(flag, dest=f"config.{key}", metavar="VALUE", default=argparse.SUPPRESS, help=text)
        return subparser

    train = command("train", actions.train, "Train a model. The same command again resumes.", sections=("",))
    text = "a shipped config, a Python file or a TRL recipe; C:METHOD picks the method; default: the stored config"
    train.add_argument("--config", help=text)
    text = "fork from this checkpoint into the new --workdir: RUN, RUN@STEP or RUN@best"
    train.add_argument("--from", dest="origin", metavar="RUN@STEP", help=text)
    train.add_argument("--workdir", required=True, help="the run directory")

    summary = "Compile a run for a TPU slice or GPUs, without them, and say whether it fits. Exit status 1 if not."
    plan = command("plan", actions.plan, summary, sections=("",))
    plan.add_argument("--config", required=True, help="as for train")
    target = plan.add_mutually_exclusive_group(required=True)
    target.add_argument("--tpu", help="a slice of v4, v5e, v5p or v6e, such as v5e-16")
    target.add_argument("--gpu", metavar="CARD-COUNT", help="h100, h200, a100, a100-40gb, l4 or t4, such as h100-8")
    plan.add_argument("--json", action="store_true", help="print the plan as JSON")

    summary = "Train methods and config values over seeds, and compare them. The same command again does what is left."
    sweep = command("sweep", lab.sweep, summary, sections=("",))
    sweep.add_argument(
        "file", nargs="?", help="a Python file with get_sweep, in place of --config, --methods and --vary"
    )
    sweep.add_argument("--config", help="as for train")
    sweep.add_argument("--methods", metavar="A,B", help="the first is the baseline; default: the config's")
    sweep.add_argument("--vary", action="append", default=[], metavar="KEY=A,B", help="may be given several times")
    sweep.add_argument("--seeds", help="a count, or a list such as 7,8; default: 3")
    text = "every arm tries each value on validation data, and runs with its best; may be given several times"
    sweep.add_argument("--tune", action="append", default=[], metavar="KEY=A,B", help=text)
    sweep.add_argument("--tune-on", metavar="DATA", help="the validation data; default: the task's validation split")
    text = "what scores a trial, for all arms or for one; default: eval/accuracy"
    sweep.add_argument("--tune-metric", action="append", default=[], metavar="[ARM=]METRIC", help=text)
    sweep.add_argument("--tune-seeds", metavar="SEEDS", help="a count, from seed 1000 on, or a list; default: 1")
    sweep.add_argument("--workdir", help="the sweep's folder, which several machines may share")
    sweep.add_argument("--workers", type=int, default=1, help="runs side by side, each on its share of the CPU's cores")
    sweep.add_argument(
        "--plan", metavar="DEVICES", help="train nothing, and say whether each arm fits, say, v5e-8 or h100-8"
    )

    report = command("report", lab.report, "Write an HTML page about runs or sweeps, and print their table.")
    report.add_argument("folders", nargs="+", metavar="DIR", help="run directories, or sweeps' folders or result files")
    report.add_argument(
        "--out", metavar="FILE", help="default: report.html in the first DIR, or NAME.html for NAME.json"
    )
    report.add_argument("--metric", help="default: eval/accuracy")
    report.add_argument(
        "--at",
        default="end",
        help="end, mean, or a budget: step=N, tokens=N, problems=N, seconds=N, tokens or problems",
    )
    report.add_argument("--baseline", metavar="ARM", help="default: the first")
    report.add_argument(
        "--table", choices=["markdown", "latex", "csv"], default="markdown", help="default: %(default)s"
    )
    report.add_argument("--figure", metavar="FILE", help="also draw the curves to a .png, .pdf or .svg")

    flags = _PROMPTING | _sampling("rollout", "0")
    generate = command("generate", actions.generate, "Print a model's reply to a prompt.", flags, _RUNNING)
    generate.add_argument("--model", required=True, help=_MODEL)
    generate.add_argument("--prompt", required=True, help="the user's message")
    text = "an image to show before the prompt, or at its next <image>; may be repeated"
    generate.add_argument("--image", metavar="FILE", action="append", default=[], help=text)

    flags = {"--samples": ("eval.samples", "replies to each problem; default: 1")}
    flags |= {"--problems": ("eval.problems", "take this many, always the same ones; default: all")}
    flags |= {"--attempts": ("eval.attempts", "with --revise, the most attempts in a row; default: 2")}
    flags |= {"--env": ("env.name", "play episodes in this environment, or none; default: that of the run")}
    flags |= _VERIFIER | _PROMPTING | _sampling("eval", "0 for one sample, else 1") | _COLUMNS
    sections: tuple[str, ...] = (
        *_RUNNING,
        "grading.",
        "env.",
        "rollout.cut_off",
        "rollout.max_turns",
        "rollout.turn_tokens",
        "rollout.history",
    )
    evaluate = command("eval", actions.evaluate, "Measure a model's accuracy on a set of problems.", flags, sections)
    evaluate.add_argument("--model", required=True, help=_MODEL)
    evaluate.add_argument("--data", required=True, help=_DATA)
    evaluate.add_argument("--replies", metavar="FILE", help="write each reply to this new JSON-lines file")
    text = "also take the sample that the model rates highest, as METHOD does; default: as the run's method, if it can"
    evaluate.add_argument("--best-of-n", nargs="?", const="trained", metavar="METHOD", help=text)
    evaluate.add_argument("--json", action="store_true", help="print the results as JSON")

    for subparser in (generate, evaluate):
        text = "answer again, as the run's method does or as METHOD does"
        subparser.add_argument("--revise", nargs="?", const="trained", metavar="METHOD", help=text)
        text = "answer with the memory of this file, run or export, or with none; default: the model's own"
        subparser.add_argument("--memory", metavar="FILE", help=text)
        subparser.add_argument(
            "--stop",
            dest="config.rollout.stop",
            action="extend",
            type=lambda string: [string] if string else [],
            default=argparse.SUPPRESS,
            metavar="TEXT",
            help="end a reply with this text; may be given several times; default: the run's, and '' for none",
        )

    data = command("data", actions.data, "Print the problems as they are read.", _COLUMNS)
    data.add_argument("data", help=_DATA)

    sections = ("grading.", "engine.", "mesh.")
    grade = command("grade", actions.grade, "Grade each row's response.", _VERIFIER | _COLUMNS, sections)
    grade.add_argument("file", help="a data file in which each row also has a response")
    grade.add_argument("--response-column", default="response", metavar="VALUE", help="default: %(default)s")

    for reading in (evaluate, data, grade):
        text = "take only the prompt, answer and solution, as they stand, and add no options or passage"
        key = "config.data.columns.whole"
        reading.add_argument("--no-whole", dest=key, action="store_false", default=argparse.SUPPRESS, help=text)

    export = command("export", actions.export, "Write a run's model as a Hugging Face folder.")
    export.add_argument("workdir", help="a run directory, RUN@STEP or RUN@best")
    export.add_argument("out", help="a new or empty folder")
    export.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="default: %(default)s")
    export.add_argument("--adapter", action="store_true", help="write only the LoRA adapters, in PEFT's format")
    export.add_argument("--no-memory", dest="memory", action="store_false", help="leave out the method's memory")

    methods = command("methods", actions.methods, "List the methods by family, or explain one and its keys.")
    methods.add_argument("name", nargs="?", help="a built-in method, or file.py:ClassName")
    shown = methods.add_mutually_exclusive_group()
    shown.add_argument("--all", action="store_true", help="show every key of the method, with prompts in full")
    shown.add_argument("--group", metavar="NAME", help="show only this shared group of the method's keys")
    shown.add_argument("--json", action="store_true", help="print JSON, with every key")
    return parser


def _split_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    others, overrides = [], {}
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("--config."):
            others.append(word)
            continue
        key, equals, given = word.removeprefix("--config.").partition("=")
        value = given if equals else next(remaining, None)
        if value is None or (not equals and value.startswith("--")):
            raise UserError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[key] = value
    return others, overrides


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The arguments, with `run` to carry them out and `overrides` for all the config keys that they set."""
    others, overrides = _split_overrides(words)
    arguments = make_parser().parse_args(others)
    for key in overrides:
        if not key.startswith(arguments.sections):
            raise UserError(
                f"{arguments.command} does not use the key {key}. See jaxreflect {arguments.command} --help."
            )
    flagged = {name.removeprefix("config."): value for name, value in vars(arguments).items() if "." in name}
    arguments.overrides = overrides | flagged
    return arguments
