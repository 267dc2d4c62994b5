"""Time and peak memory of a run on two million rows, from the start of Python to its first step, as a Markdown table.

Each source is trained on in a process of its own, with the config `smoke` and an empty compilation cache. The first
step begins once the run has read the rows, held some out, loaded its model and evaluated it. That step then compiles
the training programs, whatever the data, as the table's first row shows. CPU time is the sum over all threads, which
other work on the machine changes far less than it does the time on the clock.
"""

import argparse
import csv
import itertools
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

MIB = 2**20
SHARDS = 8


def questions(count: int) -> Iterator[dict[str, Any]]:
    """About as long as GSM8K's."""
    for n in range(count):
        question = (
            f"A shop begins the week with {n} apples. It sells {n % 97} of them on Monday, and on Tuesday a farmer "
            f"brings {n % 89} more in two crates. None is sold after that. How many apples are in the shop on Friday?"
        )
        yield {"question": question, "answer": str(n - n % 97 + n % 89)}


def chats(count: int) -> Iterator[dict[str, Any]]:
    """In verl's layout."""
    for index, row in enumerate(questions(count)):
        yield {
            "data_source": "apples",
            "prompt": [{"role": "user", "content": row["question"]}],
            "reward_model": {"style": "rule", "ground_truth": row["answer"]},
            "extra_info": {"split": "train", "index": index},
        }


def write_lines(folder: Path, count: int) -> Path:
    with (folder / "data.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in questions(count))
    return folder / "data.jsonl"


def write_table(folder: Path, count: int) -> Path:
    with (folder / "data.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["question", "answer"])
        writer.writeheader()
        writer.writerows(questions(count))
    return folder / "data.csv"


def write_shards(folder: Path, count: int) -> Path:
    import pyarrow.parquet

    rows = chats(count)
    for shard in range(SHARDS):
        table = pyarrow.Table.from_pylist(list(itertools.islice(rows, -(-count // SHARDS))))
        pyarrow.parquet.write_table(table, folder / f"train-{shard:05}-of-{SHARDS:05}.parquet")
    return folder


def write_dataset(folder: Path, count: int) -> Path:
    import datasets

    datasets.Dataset.from_list(list(questions(count))).save_to_disk(folder)
    return folder


WRITERS: dict[str, Callable[[Path, int], Path]] = {
    "jsonl": write_lines,
    "csv": write_table,
    "parquet": write_shards,
    "dataset": write_dataset,
}
LABELS = {
    "jsonl": "JSON lines",
    "csv": "CSV",
    "parquet": f"{SHARDS} Parquet shards of chats, in verl's layout",
    "dataset": "A `Dataset`, which is also stored with the run",
}


def first_step(kind: str, path: Path, scratch: Path) -> list[tuple[float, float, float]]:
    """Before and after the first step: the time, and this process's CPU seconds and peak resident bytes."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / "cache")
    import jaxreflect
    from jaxreflect.methods import GRPO

    config = jaxreflect.load_config("smoke", {"verifier": "digits"})
    config.data.train = str(path)
    if kind == "dataset":
        import datasets

        config.data.train = datasets.load_from_disk(path)
    moments = []

    def note() -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        moments.append((time.time(), time.process_time(), peak))

    class Timed(GRPO):
        def collect(self, actor: Any, problems: Any, state: Any) -> Any:
            note()
            return super().collect(actor, problems, state)

    def stop(metrics: dict[str, Any]) -> bool:
        note()
        return True

    jaxreflect.train(config, scratch / "run", overrides={"method.name": Timed}, callbacks=[stop])
    return moments


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=2_000_000, help="default: %(default)s")
    parser.add_argument("--sources", nargs="+", choices=WRITERS, default=list(WRITERS), help="default: all")
    arguments = parser.parse_args()
    times = "To the first step, s | CPU time, s | To its end, s | CPU time, s"
    print(f"| Source | Rows | On disk, MiB | {times} | Peak memory, MiB | Load average |\n{'|---' * 9}|")
    for kind, count in [("jsonl", 1000), *((kind, arguments.rows) for kind in arguments.sources)]:
        with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as scratch:
            path = in_new_process(WRITERS[kind], Path(data), count)
            size, started = sum(file.stat().st_size for file in Path(data).iterdir()), time.time()
            moments = in_new_process(first_step, kind, path, Path(scratch))
            times = " | ".join(f"{clock - started:.0f} | {seconds:.0f}" for clock, seconds, _ in moments)
            peak, load = moments[-1][2] / MIB, os.getloadavg()[1]
            print(f"| {LABELS[kind]} | {count:,} | {size / MIB:.0f} | {times} | {peak:,.0f} | {load:.1f} |", flush=True)


if __name__ == "__main__":
    main()
