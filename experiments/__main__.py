"""`python -m experiments` lists the experiments, and `python -m experiments NAME` runs one."""

import argparse
import contextlib
import io
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from experiments import catalog
from experiments.catalog import Command, Script, Sweeps
from jaxreflect.errors import UserError, refuse


def listing() -> str:
    lines = ["python -m experiments NAME runs one, and NAME --help gives its flags.", ""]
    for name, experiment in catalog.EXPERIMENTS.items():
        is_stored = isinstance(experiment, Sweeps) and all(map(Path.exists, catalog.result_files(name, experiment)))
        lines.append(f"  {name:20}{'*' if is_stored else ' '} {experiment.summary}")
    return "\n".join([*lines, "", "* Its results are stored, and NAME --show prints their tables without training."])


def spelled_out(command: Command) -> list[str]:
    file, *arguments = command
    return [str(catalog.HERE / file), *map(str, arguments)]


def call(command: Command, *, prints_tables: bool = False) -> None:
    # Tables pass through this process, which ends quietly if their reader does.
    done = subprocess.run([sys.executable, *spelled_out(command)], stdout=subprocess.PIPE if prints_tables else None)
    if prints_tables:
        print(done.stdout.decode(), end="", flush=True)
    if done.returncode:
        raise SystemExit(done.returncode)


def run_script(script: Script, words: Sequence[str]) -> NoReturn:
    if not {"--help", "--show"} & set(words):
        catalog.check_data(script)
        for environment in script.environments:
            if not (environment / "bin/python").exists():
                raise UserError(
                    f"This experiment needs the environment {environment}. Run: make {environment}/.installed"
                )
    # The script takes this process's place, so that signals reach it and no idle parent holds memory.
    os.execv(sys.executable, [sys.executable, *spelled_out(script.command), *words])


def parse(name: str, experiment: Sweeps, words: Sequence[str]) -> argparse.Namespace:
    """`changes` holds the flags that alter the sweeps."""
    epilog = "--config.KEY=VALUE sets a key for every arm."
    parser = argparse.ArgumentParser(
        f"python -m experiments {name}", description=f"{experiment.summary}.", epilog=epilog, allow_abbrev=False
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--show", action="store_true", help="only print the tables of the stored results, or --workdir's")
    mode.add_argument(
        "--save", action="store_true", help=f"when all runs have finished, store them in {catalog.RESULTS}"
    )
    parser.add_argument("--workdir", help=f"default: runs/{experiment.folder}")
    parser.add_argument("--workers", help="runs side by side; default: $WORKERS, or one for each core")
    parser.add_argument("--seeds", help="a count, or a list such as 7,8; default: the experiment's")
    arguments, keys = parser.parse_known_args(words)
    if others := [word for word in keys if not word.startswith("--config.")]:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.changes = keys + [f"--seeds={arguments.seeds}"] * (arguments.seeds is not None)
    refuse(
        {
            "--show trains nothing, so it takes only --workdir.": arguments.show
            and (arguments.changes or arguments.workers),
            "--save stores the experiment as its files define it. Leave out --seeds and --config.KEY.": arguments.save
            and arguments.changes,
        }
    )
    return arguments


def train(sweep: Command, folder: str, arguments: argparse.Namespace) -> None:
    from jaxreflect import cli

    # Of two equal flags the later wins: the user's, then the experiment's, then the default.
    default = os.environ.get("WORKERS") or len(os.sched_getaffinity(0))
    flags = [f"--workers={default}", *spelled_out(sweep), f"--workdir={folder}", *arguments.changes]
    flags += [f"--workers={arguments.workers}"] * (arguments.workers is not None)
    table = io.StringIO()
    try:
        with contextlib.redirect_stdout(table):
            if status := cli.main(["sweep", *flags]):
                raise SystemExit(status)
    except SystemExit:
        print(table.getvalue(), end="")  # It names the runs that failed.
        raise


def show(experiment: Sweeps, sources: Sequence[str | Path]) -> None:
    from jaxreflect import lab

    usual = [str(lab.compare(source)) for source in sources]  # This also refuses a bad source with one message.
    if experiment.tables:
        call([*experiment.tables, *sources], prints_tables=True)
    else:
        print(*usual, sep="\n\n", flush=True)


def run_sweeps(name: str, experiment: Sweeps, words: Sequence[str]) -> None:
    arguments = parse(name, experiment, words)
    workdir, stored = arguments.workdir or f"runs/{experiment.folder}", catalog.result_files(name, experiment)
    folders = [f"{workdir}/{subfolder}".rstrip("/") for subfolder in experiment.sweeps]  # A Path would break gs://.
    if arguments.show:
        if not (arguments.workdir or all(map(Path.exists, stored))):
            raise UserError(f"{name} has no stored results. Run it with --save, or give --show a --workdir.")
        show(experiment, folders if arguments.workdir else stored)
        return
    if experiment.before:
        call(experiment.before)
    for sweep, folder in zip(experiment.sweeps.values(), folders, strict=True):
        train(sweep, folder, arguments)
    if arguments.save:
        save(folders, stored)
    show(experiment, folders)
    if experiment.after:
        call(experiment.after)


def save(folders: Sequence[str], stored: Sequence[Path]) -> None:
    from jaxreflect import lab

    for folder in folders:  # Another machine may still be training a run.
        if any(row.arm.missing for row in lab.compare(folder).rows):
            raise UserError(f"Some runs in {folder} have not finished, so nothing was stored. Run this again later.")
    for folder, file in zip(folders, stored, strict=True):
        lab.save_results(folder, file)
        print(f"Stored the results in {file}", file=sys.stderr)


def main(words: Sequence[str]) -> int:
    if not words or words[0] in ("-h", "--help"):
        print(listing())
        return 0
    name, *flags = words
    try:
        experiment = catalog.find(name)
        if isinstance(experiment, Script):
            run_script(experiment, flags)
        run_sweeps(name, experiment, flags)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
