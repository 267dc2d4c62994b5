"""Times a look-up among 100,000 entries, and a step beside a full replay buffer. It needs an idle machine.

    python -m experiments memory-costs

Embedding that many texts would take a quarter of an hour, so the stored keys get random unit vectors. Each query is a
new text, and is embedded by all-MiniLM-L6-v2 within the time.
"""

import dataclasses
import itertools
import statistics
import time
import zlib
from unittest import mock

import numpy as np

import jaxreflect
from jaxreflect.methods import new_entry
from jaxreflect.methods.parts import buffer, recall
from jaxreflect.model import embeddings
from jaxreflect.run import models
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer

ENTRIES, WORDS, REPEATS = 100_000, 20, 30
RNG = np.random.default_rng(0)
VOCABULARY = [word for word in embeddings.embedder(embeddings.DEFAULT_MODEL)._tokenizer.get_vocab() if word.isalpha()]


def sentence() -> str:
    """Its words follow Zipf's law, so some occur in most entries."""
    return " ".join(VOCABULARY[rank % len(VOCABULARY)] for rank in RNG.zipf(1.2, WORDS))


def look_ups(trainer: Trainer) -> None:
    memory, actor = [new_entry(sentence()) for _ in range(ENTRIES)], trainer._actor(trainer.initial_state(), 1)
    keys, embed = {entry["key"] for entry in memory}, embeddings.Embedder.__call__

    def stand_in(embedder: embeddings.Embedder, text: str) -> np.ndarray:
        if text not in keys:
            return embed(embedder, text)
        vector = np.random.default_rng(zlib.crc32(text.encode())).standard_normal(embedder.width, np.float32)
        return vector / np.linalg.norm(vector)

    def look_up(similarity: str, count: int = 1) -> float:
        queries, started = [sentence() for _ in range(count)], time.perf_counter()
        recall.nearest(actor, memory, queries, 20, recall.RecallOptions(similarity=similarity))
        return 1000 * (time.perf_counter() - started) / count

    def after_a_write(similarity: str) -> float:
        keys.add((entry := new_entry(sentence()))["key"])
        memory[:] = [*memory[1:], entry]
        return look_up(similarity)

    for similarity in ("embedding", "bm25"):
        with mock.patch.object(embeddings.Embedder, "__call__", stand_in):
            for _ in range(5):  # They build the index, and compile for each length of query.
                look_up(similarity, 16)
            times = sorted(look_up(similarity) for _ in range(REPEATS))
            written = statistics.median(after_a_write(similarity) for _ in range(REPEATS))
            print(
                f"{similarity}: a look-up takes {statistics.median(times):.0f} ms (slowest {times[-1]:.0f}), the first "
                f"after a write {written:.0f} ms, and each of a batch of 64 {look_up(similarity, 64):.0f} ms"
            )


def steps(trainer: Trainer) -> None:
    state = trainer.step(trainer.prepare(trainer.initial_state()))[0]
    rows, times = state.method[buffer.BUFFER], {128: list[float](), 4608: list[float]()}
    for _, size in itertools.product(range(REPEATS), times):
        held = [{**row, "tokens": row["tokens"].copy()} for row in itertools.islice(itertools.cycle(rows), size - 64)]
        state, _, metrics = trainer.step(dataclasses.replace(state, method={buffer.BUFFER: held}))
        times[size].append(1000 * metrics["time/step"])
    print("; ".join(f"a step with {size} rows takes {statistics.median(each):.0f} ms" for size, each in times.items()))


if __name__ == "__main__":
    models.enable_compilation_cache()
    run = Trainer(
        resolve(jaxreflect.load_config("lab:replay_buffer", {"method.buffer_size": 4608, "eval.problems": 0}))
    )
    look_ups(run)
    steps(run)
    run.close()
