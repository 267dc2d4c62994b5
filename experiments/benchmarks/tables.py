"""The benchmark's measurements as Markdown, beside the roofline."""

import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from work import WORKS, Work, problems

from jaxreflect.engine.mesh import parameter_count
from jaxreflect.engine.sizes import common_prefix
from jaxreflect.model.source import Source, open_model
from jaxreflect.plan import roofline

Result = Mapping[str, Any]


def median(result: Result, key: str = "step") -> float:
    return statistics.median(step[key] for step in result["steps"][1:])


def mean(result: Result, key: str = "step") -> float:
    return statistics.mean(step[key] for step in result["steps"][1:])


def floors(work: Work, source: Source, gsm8k: Path, machine: Result, length: float) -> tuple[float, float]:
    """The least seconds for sampling and for the update, if every reply has `length` tokens and none is skipped."""
    arch, tokenizer = source.arch, source.tokenizer(chat=False)
    contexts = [tokenizer.chat([{"role": "user", "content": own["prompt"]}]) for own in problems(work, 16, gsm8k)]
    prompt, prefix = statistics.mean(map(len, contexts)), len(common_prefix(contexts))
    replies = work.prompts * work.group
    prefill = roofline.layer_flops(arch, 1, 0, prefix) + roofline.layer_flops(
        arch, work.prompts, prefix, prompt - prefix
    )
    decode = roofline.decode(arch, work.prompts, work.group, prompt, length, 1, 4 if work.dtype == "float32" else 2)
    sampling = prefill / machine["flops"] + max(decode.flops / machine["flops"], decode.bytes / machine["bandwidth"])
    forward = (
        prefill + roofline.layer_flops(arch, replies, prompt, length) + roofline.head_flops(arch, replies * length)
    )
    return sampling, 3 * forward / machine["flops"] + 7 * 4 * parameter_count(arch) / machine["bandwidth"]


def describe(name: str, model: str, gsm8k: Path, machine: Result, results: Mapping[Any, Result]) -> str:
    work, source = WORKS[name], open_model(model)
    state = 16 * parameter_count(source.arch)  # Weights, gradients and Adam's two moments, in float32.
    lines = [
        f"\n## {name}: {machine['device']}, {machine['flops'] / 1e9:.0f} GFLOP/s, "
        f"{machine['bandwidth'] / 1e9:.0f} GB/s",
        "\n| Trainer | Micro-batch | Steps | Median step | Sampling | Update | Range | First step begins, ends | "
        "Peak memory | Beyond the state | Reply length | Flat groups |",
        "|---" * 12 + "|",
    ]
    for trial, result in results.items():
        seconds = [step["step"] for step in result["steps"]]
        update = statistics.median(step["step"] - step["sampling"] for step in result["steps"][1:])
        label = result["name"] + f", {trial.variant.lower()}" * (trial.variant != "Measured")
        cells = [label + f", {trial.scale} times the prompts" * (trial.scale > 1), trial.micro_batch, len(seconds) - 1]
        cells += [f"{own:.1f} s" for own in (median(result), median(result, "sampling"), update)]
        cells += [f"{min(seconds[1:]):.1f} to {max(seconds[1:]):.1f} s"]
        cells += [f"{result['began']:.0f} s, {result['began'] + seconds[0]:.0f} s"]
        cells += [f"{own / 1e9:.2f} GB" for own in (result["memory"], result["memory"] - state)]
        cells += [f"{mean(result, 'length'):.0f}", f"{mean(result, 'flat'):.0%}"]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join([*lines, "", *_ratios(work, source, gsm8k, machine, results, state)])


def _ratios(
    work: Work, source: Source, gsm8k: Path, machine: Result, results: Mapping[Any, Result], state: int
) -> Iterator[str]:
    def ours(variant: str = "Measured", scale: int = 1) -> Result | None:
        wanted = "jaxreflect", variant, scale
        found = [own for trial, own in results.items() if (trial.trainer, trial.variant, trial.scale) == wanted]
        return min(found, key=median, default=None)

    if (plain := ours()) is None:
        return
    whole = ours("Unskipped") or plain
    if peers := {trial: own for trial, own in results.items() if trial.trainer != "jaxreflect"}:
        # With natural stops the median would be a step in which every group is flat.
        typical = median if work.fixed else mean
        best = min(peers.values(), key=typical)
        leanest = min(own["memory"] for own in peers.values())
        for trial, own in results.items():
            if trial.trainer == "jaxreflect" and trial.variant in ("Measured", "Unskipped") and trial.scale == 1:
                yield (
                    f"- {trial.name}: {best['name']} takes {typical(best) / typical(own):.2f} times our "
                    f"{typical(own):.1f} s. Beyond the state we need {(own['memory'] - state) / (leanest - state):.0%} "
                    "of the leanest peer's memory."
                )
    sampling, update = floors(work, source, gsm8k, machine, mean(whole, "length"))
    step, own = mean(whole), mean(whole, "sampling")
    yield (
        f"- The roofline is {sampling:.2f} s + {update:.2f} s. We reach {(sampling + update) / step:.0%} of it: "
        f"{sampling / own:.0%} in sampling and {update / (step - own):.0%} in the update."
    )
    yield f"- We compiled in {sum(step['compiles'] > 0 for step in plain['steps'][1:])} of the timed steps."
    if larger := ours(scale=10):
        yield (
            f"- Ten times the prompts take {median(larger) / median(plain):.1f} times as long and "
            f"{larger['memory'] / plain['memory']:.2f} times the memory."
        )
    for variant in ("Trace", "Annealed"):
        if other := ours(variant):
            ratio = (median(other) - median(other, "annotation")) / median(plain)
            yield f"- {variant}: {ratio:.2f} GRPO steps, beside {median(other, 'annotation'):.3f} s of annotation."
