"""Asks TRL what recipes mean, for `make test-parity`: peer_recipes.py RECIPES.json ANSWER.json"""

import dataclasses
import inspect
import json
import sys
from pathlib import Path

import peft
import torch
import transformers
import trl
from trl.scripts.grpo import GRPOScriptArguments


def defaults():
    classes = trl.GRPOConfig, trl.ModelConfig, GRPOScriptArguments, trl.DatasetMixtureConfig
    fields = [field for kind in classes for field in dataclasses.fields(kind)]
    found = {f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory() for f in fields}
    return found | dict.fromkeys(inspect.signature(trl.GRPOTrainer).parameters.keys() - {"args"})


def meaning(recipe):
    config = trl.GRPOConfig(use_cpu=True, bf16=False, **recipe)
    optimizer = torch.optim.SGD([torch.zeros(1)], config.learning_rate)
    warmup, rates = config.get_warmup_steps(config.max_steps), []
    schedule = transformers.get_scheduler(
        config.lr_scheduler_type, optimizer, warmup, config.max_steps, config.lr_scheduler_kwargs
    )
    for _ in range(config.max_steps):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    return {"fields": config.to_dict(), "warmup": warmup, "rates": rates}


if __name__ == "__main__":
    recipes, answer = map(Path, sys.argv[1:])
    meanings = [meaning(recipe) for recipe in json.loads(recipes.read_text())]
    answer.write_text(json.dumps({"defaults": defaults(), "meanings": meanings, "lora": peft.LoraConfig().to_dict()}))
