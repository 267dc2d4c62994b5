"""Reward functions that test how hosts keep in step. They report through files in the working directory."""

import os
import random
import time
from pathlib import Path


def at_random(completions, **_):
    with Path("batches").open("a") as file:
        print(len(completions), file=file)
    return [random.SystemRandom().random() for _ in completions]


def digits_or_hang(completions, trainer_state, **_):
    """Hangs in the third step for as long as the file `hang` exists, and leaves its process id in `hanging`."""
    if trainer_state.global_step == 2 and len(completions) == 32 and Path("hang").exists():
        Path("hanging").write_text(f"{os.getpid()}\n")
        time.sleep(3600)
    return [sum(map(str.isdigit, text)) / 8 for text in completions]
