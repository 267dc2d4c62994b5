"""The `jaxreflect` command. Results go to standard output and progress to standard error."""

import argparse
import json
import os
import sys
from collections.abc import Sequence

from jaxreflect.errors import UserError

# Each command imports what it needs, so that `--help` does not wait for JAX.


def _train(arguments: argparse.Namespace) -> None:
    from jaxreflect.run.config import load_config
    from jaxreflect.run.loop import train

    print(train(load_config(arguments.config, arguments.overrides), arguments.workdir))


def _generate(arguments: argparse.Namespace) -> None:
    from jaxreflect.run.generate import generate

    settings = {key: getattr(arguments, key) for key in ("max_new_tokens", "temperature", "top_k", "top_p", "seed")}
    reply = generate(arguments.model, arguments.prompt, **settings)
    if sys.stdout.isatty():  # A model's control characters must not drive the terminal.
        reply = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in reply)
    print(reply)


def _methods(arguments: argparse.Namespace) -> None:
    from jaxreflect.methods.registry import METHODS, find_method
    from jaxreflect.options import describe

    chosen = {arguments.name: find_method(arguments.name)} if arguments.name else METHODS
    entries = [
        {"name": name, "summary": (cls.__doc__ or "").partition("\n")[0], "paper": cls.paper}
        for name, cls in chosen.items()
    ]
    options = [describe(cls, "method.") for cls in chosen.values()]
    if arguments.json:
        print(json.dumps([entry | {"options": own} for entry, own in zip(entries, options, strict=True)], indent=2))
        return
    for entry in entries:
        paper = f" ({entry['paper']})" if entry["paper"] else ""
        print(f"{entry['name']:<{max(map(len, chosen))}}  {entry['summary']}{paper}")
    for key, option in options[0].items() if arguments.name else ():
        print(f"\n  {key} = {option['default']!r}\n      {option['doc']}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxreflect", description="Language models that learn from their own attempts.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, function: object, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        own.set_defaults(run=function)
        return own

    overrides = "Change any key with --config.KEY=VALUE, as in --config.rollout.prompts=4."
    train = command("train", _train, "Train a model. The same command again resumes.", overrides)
    train.add_argument("--config", required=True, help="a shipped config or a Python file; C:METHOD picks the method")
    train.add_argument("--workdir", required=True, help="the run directory")

    generate = command("generate", _generate, "Print a model's reply to a prompt.")
    generate.add_argument("--model", required=True, help="a hub id, a model folder or a run directory")
    generate.add_argument("--prompt", required=True)
    generate.add_argument("--max-new-tokens", type=int, default=256, help="default: %(default)s")
    generate.add_argument("--temperature", type=float, default=0.0, help="default: 0, which is greedy")
    generate.add_argument("--top-k", type=int, default=0, help="default: 0, which keeps all tokens")
    generate.add_argument("--top-p", type=float, default=1.0, help="default: %(default)s")
    generate.add_argument("--seed", type=int, default=0, help="default: %(default)s")

    methods = command("methods", _methods, "List the methods, or the options of one.")
    methods.add_argument("name", nargs="?")
    methods.add_argument("--json", action="store_true")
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


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        words, overrides = _split_overrides(words) if words[:1] == ["train"] else (words, {})
        arguments = _parser().parse_args(words, argparse.Namespace(overrides=overrides))
        from jaxreflect.run.console import messages

        with messages():
            arguments.run(arguments)
        sys.stdout.flush()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. A training run resumes from its last checkpoint.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
