"""A plan as a record and as text, with what to change if it does not fit."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxreflect.engine.chips import GIB, MEMORY_FRACTION
from jaxreflect.engine.mesh import data_shards, named_sizes
from jaxreflect.engine.terms import POLICY
from jaxreflect.plan.budget import Plan
from jaxreflect.plan.slices import SLICES

_ROOM_TO_WORK = 0.6  # A suggested slice leaves this share of its memory beside the resident state.
_MOST_OF_A_CARD = 0.9  # CUDA and the collectives need the rest.


def record(plan: Plan) -> dict[str, Any]:
    chip, chips = plan.tpu.chip, plan.programs.mesh.size
    rows: list[dict[str, Any]] = [
        {
            "name": own.phase.name,
            "batch": own.phase.batch,
            "peak_bytes": own.peak,
            "fits": bool(own.compiled) and own.peak <= chip.memory,
            "flops": own.phase.cost.flops,
            "roofline_seconds": own.phase.cost.seconds(chip, chips),
        }
        for own in plan.phases
    ]
    return {
        "tpu": None,
        "gpu": None,
        plan.tpu.platform: plan.tpu.name,
        "chips": plan.tpu.chips,
        "fits": plan.fits,
        "mesh": named_sizes(plan.programs.mesh.shape),
        "sampler_mesh": named_sizes(plan.programs.sampling.mesh.shape),
        "capacity_bytes": int(chip.memory),
        "peak_bytes": plan.peak,
        "resident_bytes": dict(plan.resident),
        "phases": rows,
        "roofline_step_seconds": sum(r["roofline_seconds"] for r in rows if not r["name"].startswith("evaluation:")),
        "advice": [] if plan.fits else list(_advice(plan)),
        "notes": list(plan.notes),
    }


def _advice(plan: Plan) -> Iterator[str]:
    settings, memory, mesh = plan.config.settings, plan.tpu.chip.memory, plan.programs.mesh
    engine, resident = plan.programs.config, sum(plan.resident.values())
    over = {own.phase.kind for own in plan.phases if own.peak > memory or not own.compiled}
    if "sampling" in over:
        yield f"Lower engine.wave_memory from {engine.wave_memory or 1:g}, or engine.wave from {engine.wave}."
        tensor = plan.programs.sampling.mesh.shape["tensor"]
        if plan.programs.arch.kv_heads % (2 * tensor) == plan.programs.sampling.mesh.shape["data"] % 2 == 0:
            yield f"Set mesh.sampler_tensor={2 * tensor}, which splits the sampler's weights further."
    if "learning" in over:
        if not engine.remat:
            yield "Set engine.remat=True."
        if engine.micro_batch_tokens:
            yield f"Lower engine.micro_batch_tokens from {engine.micro_batch_tokens}."
        elif engine.micro_batch != 1:
            yield f"Lower engine.micro_batch from {engine.micro_batch or 8}."
        yield f"Lower engine.head_chunk from {engine.head_chunk}."
        if plan.programs.arch.kv_heads % (2 * mesh.shape["tensor"]) == data_shards(mesh) % 2 == 0:
            yield f"Set mesh.tensor={2 * mesh.shape['tensor']}, which splits a sequence's activations."
    experts, spread = plan.programs.arch.experts, 2 * mesh.shape["expert"]
    if "sampling" in over and experts and experts.count % spread == data_shards(mesh) % spread == 0:
        yield f"Set mesh.expert={spread}, which splits the sampler's experts further."
    if over - {"optimizer"}:
        yield f"Lower rollout.max_new_tokens from {settings.rollout.max_new_tokens}."
    if mesh.size < plan.tpu.chips or mesh.shape["data"] > 1:
        yield "Set mesh.data=1 and mesh.fsdp=-1, which splits the weights over every chip."
    if not settings.lora.rank and plan.resident[POLICY] < memory * _ROOM_TO_WORK < resident:
        yield "Set lora.rank=16, which leaves only one full copy of the weights."
        if settings.optimizer.name != "adafactor":
            yield "Set optimizer.name=adafactor, which keeps almost no state."
    if settings.lora.rank and settings.lora.base_dtype == "float32":
        yield "Set lora.base_dtype=bfloat16, which halves the frozen weights."
    if plan.peak <= _MOST_OF_A_CARD * plan.tpu.chip.card_memory:
        yield f"Set {MEMORY_FRACTION}={_MOST_OF_A_CARD} in the environment, which gives JAX more of each card."
    whole = resident * mesh.size / mesh.shape["data"]
    larger = [own for own in SLICES if own.generation == plan.tpu.generation and own.chips > plan.tpu.chips]
    if roomy := next((own for own in larger if whole / own.chips <= memory * (1 - _ROOM_TO_WORK)), None):
        yield f"Try {'more cards' if roomy.platform == 'gpu' else 'a larger slice'}, such as {roomy.name}."


def text(plan: Mapping[str, Any]) -> str:
    """Renders `record`."""

    def gib(size: float) -> str:
        return f"{size / GIB:.2f} GiB"

    def mesh(sizes: Mapping[str, int]) -> str:
        return ", ".join(f"{axis} {size}" for axis, size in sizes.items())

    resident = plan["resident_bytes"]
    lines = [
        f"{plan['tpu'] or plan['gpu']}: {plan['chips']} chip(s) of {gib(plan['capacity_bytes'])}. Compiled, not run.",
        f"Mesh: {mesh(plan['mesh'])}. While sampling: {mesh(plan['sampler_mesh'])}.",
        f"Resident on each chip: {gib(sum(resident.values()))} "
        f"({', '.join(f'{name} {size / GIB:.2f}' for name, size in resident.items())}).",
        "",
    ]
    if plan["phases"]:
        width = max(26, *(len(phase["name"]) + 2 for phase in plan["phases"]))
        row = (f"{{:<{width}}}" + "{:<30}{:>12}{:>11}{:>11}  {}").format
        lines.append(row("Phase", "Shards x size of a call", "Peak a chip", "FLOPs", "Roofline", "").rstrip())
        for own in plan["phases"]:
            figures = gib(own["peak_bytes"]), f"{own['flops']:.2g}", f"{own['roofline_seconds']:.3g} s"
            lines.append(row(own["name"], own["batch"], *figures, "" if own["fits"] else "too large").rstrip())
        lines += [
            "",
            f"Roofline estimate: {plan['roofline_step_seconds']:.3g} s a step, if every reply has the full length and "
            "the chips run at their peak rates with free communication. It is not a measurement.",
        ]
    else:
        lines.append("That alone is more than a chip holds, so nothing was compiled.")
    lines += plan["notes"]
    verdict = "Fits" if plan["fits"] else "Does not fit"
    lines.append(f"{verdict}: {gib(plan['peak_bytes'])} of {gib(plan['capacity_bytes'])} on each chip.")
    return "\n".join([*lines, *(f"  - {advice}" for advice in plan["advice"])])
