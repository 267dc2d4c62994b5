"""From a recipe and the keys that are set on top of it, to dotted config keys."""

import logging
from collections.abc import Mapping
from typing import Any

from jaxreflect.options import build
from jaxreflect.run.recipes import adapters, prompts, reading, rewards, training
from jaxreflect.run.recipes.fields import checked, report_ignored
from jaxreflect.run.recipes.notices import say_once
from jaxreflect.tasks.data import Columns, specs

PREFIX = "trl."  # Of an override that changes one of the recipe's own fields.
_ALL = 10**9  # TRL evaluates on the whole set.

# Setting the first key drops the recipe's value of the second, which would otherwise win or conflict.
_REPLACES = {
    "optimizer.warmup_steps": "optimizer.warmup_share",
    "optimizer.warmup_share": "optimizer.warmup_steps",
    "optimizer.decay_steps": "optimizer.decay_to_end",
    "checkpoint.every": "checkpoint.keep_every",
    "checkpoint.keep": "checkpoint.keep_every",
}


def translate(fields: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that a recipe stands for. The caller still has to apply the `overrides` without the prefix."""
    changes = {key.removeprefix(PREFIX): value for key, value in overrides.items() if key.startswith(PREFIX)}
    fields = {**fields, **reading.read_fields({name: reading.parse_value(name, changes[name]) for name in changes})}
    recipe = checked(fields)
    if "num_train_epochs" in changes and recipe.max_steps > 0:
        say_once("As in TRL, max_steps wins over num_train_epochs. To unset it, add --config.trl.max_steps=-1")
    batch = training.batch_of(recipe)
    keys = {
        "seed": recipe.seed,
        **training.size_keys(recipe, batch),
        **training.sampling_keys(recipe),
        **training.loss_keys(recipe),
        **training.optimizer_keys(recipe, batch),
        **training.checkpoint_keys(recipe, batch),
        **adapters.lora_keys(recipe),
        **prompts.model_keys(recipe),
        **prompts.prompt_keys(recipe),
        # With another verifier, the recipe's own rewards need not be installed.
        **({} if "verifier" in overrides else rewards.reward_keys(recipe, fields)),
    }
    named = {key.rpartition(".")[2]: value for key, value in {**keys, **overrides}.items() if ".columns." in key}
    columns = build(Columns, named, "data.columns.")
    train = specs.as_spec(overrides.get("data.train", prompts.training_data(recipe)), columns, "data.train")
    keys["data.train"] = train
    if (held_out := overrides.get("data.eval", prompts.evaluation_data(recipe))) is None:
        keys["eval.problems"] = 0
    else:
        keys |= training.evaluation_keys(recipe, batch)
        keys |= {} if held_out == () else {"data.eval": held_out, "eval.problems": _ALL}
    if not overrides.keys() & {"model.chat", "data.system"}:
        keys["model.chat"] = prompts.uses_template(recipe, train, columns)

    report_ignored(fields)
    if "num_processes" not in fields and not recipe.generation_batch_size and "rollout.prompts" not in overrides:
        fix = "For the batch of N GPUs, add --config.trl.num_processes=N"
        say_once(f"rollout.prompts is {batch.prompts}, as in TRL on one GPU. {fix}", logging.INFO)
    replaced = {_REPLACES.get(key) for key in overrides}
    return {key: value for key, value in keys.items() if key not in replaced}
