"""What compare.py times, in its order."""

from typing import NamedTuple


class Trial(NamedTuple):
    work: str
    trainer: str
    micro_batch: int | None  # None lets our engine choose.
    steps: int  # Timed ones, after the warm-up.
    variant: str = "Measured"
    scale: int = 1
    even: bool = False  # Every reply has the work's mean length.
    lag: int = 0
    short_warm_up: bool = False  # TRL compiles nothing, so a brief first step warms it up.

    @property
    def warm_up(self) -> int:
        """With a lag the second step is untimed too: it trains on tokens that the first one sampled ahead."""
        return 1 + self.lag

    @property
    def name(self) -> str:
        parts = [self.work, self.trainer, str(self.micro_batch or "auto")]
        parts += [self.variant.lower()] * (self.variant != "Measured") + [f"x{self.scale}"] * (self.scale > 1)
        return "-".join(parts + ["even"] * self.even + [f"lag{self.lag}"] * bool(self.lag))


# Ours and the faster peer's, on the same problems. They run back to back, because a machine's speed drifts.
PAIRS = {
    "A": (Trial("A", "jaxreflect", 8, 2), Trial("A", "trl", 8, 2)),
    "B": (Trial("B", "jaxreflect", 4, 1), Trial("B", "trl", 8, 1)),
    "C": (Trial("C", "jaxreflect", 8, 1, "Unskipped"), Trial("C", "trl", 4, 1, short_warm_up=True)),
}
# The even trial is the others' baseline, so it runs between them.
LENGTHS = [
    Trial("L", "jaxreflect", None, 6),
    Trial("L", "jaxreflect", None, 6, even=True),
    Trial("L", "jaxreflect", None, 6, lag=1),
]
QUICK = [*(trial for pair in PAIRS.values() for trial in pair), *LENGTHS]

# A peer's figure is that of its best micro-batch. Tunix's smallest is one group, which in C needs too much memory,
# so there its script splits the groups.
TRIALS = [
    *PAIRS["A"],
    Trial("A", "jaxreflect", 8, 2, "Relaunched"),
    Trial("A", "jaxreflect", 8, 3, "Trace"),
    Trial("A", "jaxreflect", 8, 3, "Annealed"),
    Trial("A", "jaxreflect", 8, 1, scale=10),
    Trial("A", "trl", 4, 1),
    Trial("A", "tunix", 8, 2),
    *PAIRS["B"],
    Trial("B", "jaxreflect", 2, 2),
    Trial("B", "trl", 4, 1),
    Trial("B", "tunix", 8, 1),
    *PAIRS["C"],
    Trial("C", "jaxreflect", 4, 8),
    Trial("C", "tunix", 4, 1),
    *LENGTHS,
    Trial("GPU", "jaxreflect", None, 3),
    *(Trial("GPU", "trl", size, 3) for size in (16, 32)),
    Trial("GPU", "trl", 16, 3, "Halved"),  # With bfloat16 weights, from which it generates faster.
    *(Trial("tiny", trainer, 8, 2) for trainer in ("jaxreflect", "trl")),
]
