"""The work that every trainer is timed on. It imports no trainer."""

import random

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP, PROMPT_TOKENS, NEW_TOKENS = 2, 8, 128, 32
LEARNING_RATE = 1e-6

_WORDS = ["the", "of", "and", "water", "city", "light", "number", "old", "green", "runs", "under", "three"]


def prompts(count: int) -> list[str]:
    """Raw text of one token a word. It is random, so the prompts share no prefix that we could exploit."""
    rng = random.Random(0)
    return ["".join(" " + word for word in rng.choices(_WORDS, k=PROMPT_TOKENS)) for _ in range(count)]


def reward(completions: list[str], **columns: object) -> list[float]:
    """Differs within every group, so that no row can be skipped."""
    return [float(index % GROUP) for index in range(len(completions))]
