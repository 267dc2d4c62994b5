"""A recipe's model and data, and how its rows become prompts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.run.recipes.fields import Recipe
from jaxreflect.run.recipes.notices import say_once
from jaxreflect.run.recipes.rewards import names_open_r1
from jaxreflect.tasks.data import Columns, sources, specs

_FILES = re.compile(r"[*?]|\.(jsonl?|csv|tsv|parquet|arrow|xlsx?|ods|gz)$")


def model_keys(recipe: Recipe) -> dict[str, Any]:
    name = recipe.model or recipe.model_name_or_path or ""
    if recipe.model_name_or_path not in (None, "", name) and isinstance(name, str):
        raise UserError("The recipe has both model and model_name_or_path, and they differ. Keep one of them.")
    if not isinstance(name, str | os.PathLike):
        raise UserError(
            f"model must be a hub id or a folder, not {type(name).__name__}. Save a model that you have changed with "
            "save_pretrained, and give that folder."
        )
    return {
        "model.name": name,
        "model.template_options": recipe.chat_template_kwargs or {},
        "model.chat_template": recipe.chat_template,
        "engine.dtype": "float32" if recipe.bf16 is False and not recipe.fp16 else "auto",
    }


def _source(recipe: Recipe, split: str) -> str:
    """TRL's scripts give `dataset_name` to `load_dataset`. A file, or a source in our own words, stands for itself."""
    name = recipe.dataset_name or ""
    if name and not (
        ":" in name or sources.is_generated(name) or _FILES.search(name) or Path(name).expanduser().is_file()
    ):
        return f"hf:{name}:{split}" + f":subset={recipe.dataset_config}" * bool(recipe.dataset_config)
    if name and recipe.dataset_train_split != "train":
        raise UserError(f"dataset_train_split picks from a folder or a hub's data set, which {name} is not. Remove it.")
    if name and recipe.dataset_config:
        say_once(f"dataset_config is left out, since {name} has no subsets")
    return name


def training_data(recipe: Recipe) -> Any:
    return _source(recipe, recipe.dataset_train_split) if recipe.train_dataset is None else recipe.train_dataset


def evaluation_data(recipe: Recipe) -> Any:
    """Empty where the run has to find its own, and None for no evaluation."""
    if isinstance(recipe.eval_dataset, Mapping):
        return [{"source": rows, "name": name} for name, rows in recipe.eval_dataset.items()]
    if recipe.eval_dataset is not None or recipe.eval_strategy == "no":
        return recipe.eval_dataset
    source = _source(recipe, recipe.dataset_test_split)
    return source if source != recipe.dataset_name and source and recipe.train_dataset is None else ()


def _makes_chats(recipe: Recipe) -> bool:
    """open-r1's script puts each prompt into a chat, and its rewards expect messages."""
    return any((recipe.system_prompt, recipe.dataset_prompt_column, recipe.chat_template, names_open_r1(recipe)))


def prompt_keys(recipe: Recipe) -> dict[str, Any]:
    return {
        "data.system": recipe.system_prompt,
        "data.columns.prompt": recipe.dataset_prompt_column,
        "data.columns.whole": False,
        "grading.as_messages": _makes_chats(recipe),
    }


def uses_template(recipe: Recipe, train: str, columns: Columns) -> bool:
    """TRL applies the chat template only if the first prompt is a list of messages."""
    first = specs.sources_in(train)[0]
    kind = first.source.partition(":")[0]
    if _makes_chats(recipe) or not kind or sources.is_generated(kind):
        return True
    if not isinstance(sources.first_problem(first.source, first.columns_over(columns)).prompt, str):
        return True
    say_once("The prompts are plain text, so they get no chat template, as in TRL. For one, set model.chat=True")
    return False
