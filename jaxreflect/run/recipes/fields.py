"""The fields of a TRL recipe. Each is translated, ignored because it cannot change the result, or refused."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.options import build, option
from jaxreflect.run.recipes.notices import say_once

Scheduler = Literal["linear", "cosine", "cosine_with_min_lr", "constant", "constant_with_warmup"]
Strategy = Literal["no", "steps", "epoch", "best"]


def _within(default: Any, low: float, high: float | None = None) -> Any:
    return option(default, "", low=low, high=high)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The fields that are translated, with the defaults of TRL 1.20 or of the last release that had them."""

    # GRPOConfig: sizes
    per_device_train_batch_size: int = _within(8, 1)
    gradient_accumulation_steps: int = _within(1, 1)
    steps_per_generation: int | None = _within(None, 1)
    generation_batch_size: int | None = _within(None, 1)
    num_generations: int = _within(8, 2)
    num_iterations: int = _within(1, 1)
    num_processes: int = _within(1, 1)  # The launcher's, on which TRL's batch size depends.
    max_steps: int = -1
    num_train_epochs: float = _within(3.0, 0)
    seed: int = _within(42, 0, 2**32 - 1)

    # GRPOConfig: sampling
    max_completion_length: int = _within(512, 1)
    max_prompt_length: int | None = _within(None, 1)
    temperature: float = _within(1.0, 0)
    top_p: float = _within(1.0, 1e-6, 1)
    top_k: int | None = _within(0, -1)
    repetition_penalty: float = _within(1.0, 1)
    chat_template_kwargs: dict[str, Any] | None = None

    # GRPOConfig: the loss
    loss_type: Literal["dapo", "grpo", "bnpo", "dr_grpo", "luspo", "cispo"] = "dapo"
    scale_rewards: Literal["group", "batch", "none"] = "group"
    importance_sampling_level: Literal["token", "sequence"] = "token"
    epsilon: float = _within(0.2, 0, 1)
    epsilon_high: float | None = _within(None, 0)
    delta: float | None = _within(None, 1)
    beta: float = _within(0.0, 0)
    use_bias_correction_kl: bool = True
    mask_truncated_completions: bool = False
    reward_weights: tuple[float, ...] | None = None

    # GRPOConfig: the optimiser
    optim: str = "adamw_torch_fused"
    learning_rate: float = _within(1e-6, 0)
    lr_scheduler_type: Scheduler = "linear"
    lr_scheduler_kwargs: dict[str, Any] | None = None
    warmup_steps: float = _within(0, 0)
    warmup_ratio: float | None = _within(None, 0, 1)
    adam_beta1: float = _within(0.9, 0, 0.999999)
    adam_beta2: float = _within(0.999, 0, 0.999999)
    weight_decay: float = _within(0.0, 0)
    max_grad_norm: float | None = 1.0
    bf16: bool | None = None
    fp16: bool = False

    # GRPOConfig: checkpoints and evaluation
    save_strategy: Strategy = "steps"
    save_steps: float = _within(500, 0)
    save_total_limit: int | None = _within(None, 0)
    eval_strategy: Strategy = "no"
    eval_steps: float | None = _within(None, 0)
    num_generations_eval: int | None = _within(None, 1)
    load_best_model_at_end: bool = False
    metric_for_best_model: str | None = None

    # GRPOTrainer
    model: Any = None
    reward_funcs: Any = None
    train_dataset: Any = None
    eval_dataset: Any = None
    peft_config: Any = None

    # ModelConfig
    model_name_or_path: str | None = None
    use_peft: bool = False
    lora_r: int = _within(16, 1)
    lora_alpha: float = _within(32, 1e-6)
    lora_dropout: float = _within(0.05, 0, 1)
    lora_target_modules: Any = None
    use_rslora: bool = False
    disable_dropout: bool = False

    # The scripts of TRL and open-r1
    dataset_name: str | None = None
    dataset_config: str | None = None
    dataset_train_split: str = "train"
    dataset_test_split: str = "test"
    dataset_prompt_column: str | None = None
    system_prompt: str | None = None
    chat_template: str | None = None


TRANSLATED = frozenset(field.name for field in dataclasses.fields(Recipe))

# These reach open-r1's own code, which has their defaults.
REWARD_OPTIONS = {
    **dict.fromkeys(("cosine_min_value_wrong", "cosine_max_value_wrong", "repetition_max_penalty"), float),
    **dict.fromkeys(("cosine_min_value_correct", "cosine_max_value_correct"), float),
    **dict.fromkeys(("cosine_max_len", "repetition_n_grams", "max_completion_len", "soft_punish_cache"), int),
    **dict.fromkeys(("code_eval_test_batch_size", "parallel_code_exec_per_proc"), int),
    **dict.fromkeys(("code_language", "code_eval_scoring_mode", "code_provider", "ioi_provider"), str),
    **dict.fromkeys(("e2b_router_url", "morph_router_url"), str),
}

_LOGGING = """
    logging_strategy logging_steps logging_first_step logging_dir logging_nan_inf_filter log_level log_level_replica
    log_on_each_node log_completions log_multimodal log_unique_prompts log_completions_hub_repo disable_tqdm debug
    num_completions_to_print report_to run_name project trackio_space_id trackio_bucket_id trackio_static_space_id
    include_num_input_tokens_seen include_tokens_per_second skip_memory_metrics tpu_metrics_debug benchmarks
    wandb_entity wandb_project wandb_run_group wandb_log_unique_prompts
"""
_SAVING = """
    output_dir overwrite_output_dir save_only_model save_on_each_node save_safetensors enable_jit_checkpoint
    ignore_data_skip restore_callback_states_from_checkpoint push_to_hub push_to_hub_model_id push_to_hub_organization
    push_to_hub_token push_to_hub_revision overwrite_hub_revision hub_token hub_private_repo hub_model_id hub_strategy
    hub_always_push hub_revision hub_model_revision
"""
_EVALUATING = """
    do_train do_eval do_predict eval_delay eval_on_start per_device_eval_batch_size per_gpu_eval_batch_size
    prediction_loss_only eval_do_concat_batches eval_use_gather_object eval_accumulation_steps include_for_metrics
    include_inputs_for_metrics batch_eval_metrics use_legacy_prediction_loop bf16_full_eval fp16_full_eval
"""
_VLLM = """
    use_vllm vllm_mode vllm_model_impl vllm_enable_sleep_mode vllm_server_base_url vllm_server_host vllm_server_port
    vllm_server_timeout vllm_group_port vllm_gpu_memory_utilization vllm_max_model_length vllm_max_model_len
    vllm_tensor_parallel_size vllm_device vllm_dtype vllm_enable_prefix_caching vllm_importance_sampling_correction
    vllm_importance_sampling_mode vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min
    vllm_importance_sampling_cap use_transformers_paged use_transformers_continuous_batching
    transformers_continuous_batching_config cache_implementation use_cache
"""
_SPEED = """
    dtype torch_dtype tf32 fp16_opt_level fp16_backend half_precision_backend cast_lm_head_to_fp32 attn_implementation
    gradient_checkpointing gradient_checkpointing_kwargs activation_checkpointing activation_checkpointing_kwargs
    torch_compile torch_compile_backend torch_compile_mode torchdynamo jit_mode_eval use_liger_kernel use_liger_loss
    liger_kernel_config torch_empty_cache_steps pad_to_multiple_of full_determinism trust_remote_code use_cpu no_cuda
    use_mps_device use_ipex tpu_num_cores local_rank mp_parameters ray_scope accelerate_config accelerator_config
    parallelism_config deepspeed ds3_gather_for_generation fsdp fsdp_config fsdp_min_num_params
    fsdp_transformer_layer_cls_to_wrap ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers
    ddp_static_graph ddp_backend ddp_timeout ignore_bias_buffers dataloader_num_workers dataloader_pin_memory
    dataloader_persistent_workers dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order
    dataset_streaming streaming
"""
# GRPOTrainer does not read these, or only under a field that is refused.
_UNUSED = """
    average_tokens_across_devices label_smoothing_factor label_names past_index data_seed dataloader_drop_last
    remove_unused_columns train_sampling_strategy group_by_length length_column_name optim_target_modules
    sapo_temperature_neg sapo_temperature_pos vespo_k_pos vespo_lambda_pos vespo_k_neg vespo_lambda_neg
    ref_model_mixup_alpha ref_model_sync_steps entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target
    max_tool_calling_iterations reward_processing_classes lora_task_type bnb_4bit_quant_type bnb_4bit_quant_storage
    use_bnb_nested_quant
"""
IGNORED = frozenset(f"{_LOGGING} {_SAVING} {_EVALUATING} {_VLLM} {_SPEED} {_UNUSED}".split())


class Refusal(NamedTuple):
    harmless: tuple[Any, ...] = (None,)  # The values that ask for nothing. The first is TRL's default.
    advice: str = ""

    def allows(self, value: Any) -> bool:
        """A list or mapping is harmless if it is empty, or if each of its entries is."""
        if isinstance(value, Mapping):
            return all(key in self.harmless or (key, item) in self.harmless for key, item in value.items())
        if isinstance(value, list | tuple):
            return all(item in self.harmless for item in value)
        return value is None or value in self.harmless

    def shown(self, value: Any) -> Any:
        """Of a mapping, only the keys at fault, since its values may be secret."""
        return [key for key in value if not self.allows({key: value[key]})] if isinstance(value, Mapping) else value


_OFF, _ZERO = (False,), (0.0,)
_QUANTISED = "to save memory, hold the frozen base of a LoRA run in bfloat16"
_MIXTURE = "give data.train several sources"
_REVISION = "download that revision, and give its folder as the model"
_LOADING = ("dtype", "torch_dtype", "attn_implementation", "use_cache", "device_map", "trust_remote_code", "token")

REFUSED = {
    "adam_epsilon": Refusal((1e-8,), "give optimizer.name an optax transformation"),
    "optim_args": Refusal(advice="give optimizer.name an optax transformation"),
    "adafactor": Refusal(_OFF, "set optim=adafactor"),
    "per_gpu_train_batch_size": Refusal(advice="use per_device_train_batch_size"),
    "auto_find_batch_size": Refusal(_OFF, "micro-batches are sized automatically"),
    "neftune_noise_alpha": Refusal((None, 0.0)),
    "router_aux_loss_coef": Refusal((None, 0.0), "see optimizer.balance_weight"),
    "shuffle_dataset": Refusal((True,)),
    "greater_is_better": Refusal((None, True)),
    "resume_from_checkpoint": Refusal((None, False, True), "the same run directory resumes, and --from forks"),
    "model_init_kwargs": Refusal((None, *_LOADING, ("revision", "main"), ("revision", None))),
    "model_revision": Refusal((None, "main"), _REVISION),
    "min_p": Refusal((None, 0.0), "top_p and top_k work"),
    "generation_kwargs": Refusal(advice="see rollout.stop and rollout.min_new_tokens"),
    "vllm_structured_outputs_regex": Refusal(),
    "vllm_guided_decoding_regex": Refusal(),
    "multi_objective_aggregation": Refusal(("sum_then_normalize",)),
    "sync_ref_model": Refusal(_OFF),
    "top_entropy_quantile": Refusal((1.0,), "see method.high_entropy_share"),
    "entropy_coef": Refusal(_ZERO, "see method.entropy_bonus_weight"),
    "use_adaptive_entropy": Refusal(_OFF),
    "off_policy_mask_threshold": Refusal(),
    "use_dora": Refusal(_OFF),
    "lora_modules_to_save": Refusal(),
    "lora_target_parameters": Refusal(),
    "load_in_4bit": Refusal(_OFF, _QUANTISED),
    "load_in_8bit": Refusal(_OFF, _QUANTISED),
    "quantization_config": Refusal(advice=_QUANTISED),
    "reward_model_name_or_path": Refusal(advice="use verifier=reward_model with grading.reward_model"),
    "datasets": Refusal(advice=_MIXTURE),
    "dataset_mixture": Refusal(advice=_MIXTURE),
    "test_split_size": Refusal(advice="eval.problems holds rows out"),
    "env": Refusal(advice="set these variables in your shell"),
    "callbacks": Refusal((None, "push_to_hub_revision"), "jaxreflect.train takes callbacks of its own"),
    "processing_class": Refusal(advice="the model's own tokenizer is used, with chat_template if you give one"),
    "optimizers": Refusal(advice="give optimizer.name an optax transformation"),
    "tools": Refusal(advice="see env.name"),
    "environment_factory": Refusal(advice="see env.name"),
    "rollout_func": Refusal(advice="see env.name, or write a method"),
}

KNOWN = TRANSLATED | IGNORED | REFUSED.keys() | REWARD_OPTIONS.keys()

# YAML reads `no` as False, and TRL takes a bool for scale_rewards.
_SPELLINGS = {
    "scale_rewards": {"true": "group", "false": "none"},
    "eval_strategy": {"false": "no"},
    "save_strategy": {"false": "no"},
}


def checked(fields: Mapping[str, Any]) -> Recipe:
    """The translated fields. Refuses those that are unknown or have no counterpart."""
    for name in (name for name in fields if name not in KNOWN):
        close = difflib.get_close_matches(name, sorted(KNOWN), n=1, cutoff=0.7)
        fix = f"Did you mean {close[0]!r}?" if close else "Remove it. Keys of jaxreflect are set with --config.KEY."
        raise UserError(f"Unknown recipe field {name!r}. {fix}")
    refused = [name for name, value in fields.items() if name in REFUSED and not REFUSED[name].allows(value)]
    if refused:
        raise no_counterpart({name: (REFUSED[name].shown(fields[name]), REFUSED[name].advice) for name in refused})
    values = {name: value for name, value in fields.items() if name in TRANSLATED}
    for name in values.keys() & _SPELLINGS.keys():
        values[name] = _SPELLINGS[name].get(str(values[name]).lower(), values[name])
    try:
        return build(Recipe, values)
    except UserError as error:
        raise UserError(f"The recipe's {error}") from None


def no_counterpart(fields: Mapping[str, tuple[Any, str]]) -> UserError:
    """The error for these fields, each with its value and any advice."""
    named = (f"{name}={value!r:.60}" + f" ({advice})" * bool(advice) for name, (value, advice) in fields.items())
    verbs = "change the result and have" if len(fields) > 1 else "changes the result and has"
    them = "them" if len(fields) > 1 else "it"
    return UserError(f"The recipe's {' and '.join(named)} {verbs} no counterpart here. Remove {them} to train without.")


def report_ignored(fields: Mapping[str, Any]) -> None:
    if ignored := sorted(IGNORED & fields.keys()):  # Only their names, since one may hold a token.
        say_once(f"Ignoring the recipe's fields that do not change what is learnt: {', '.join(ignored)}")
