"""Times Tunix's GRPO steps. compare.py runs it."""

import os

# Before the imports, which read them.
os.environ.update(
    JAX_PLATFORMS="cpu",
    TPU_SKIP_MDS_QUERY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    WANDB_MODE="disabled",
    NO_GCE_CHECK="true",
    TQDM_DISABLE="1",
)

import argparse
import functools
import importlib.metadata
import json
import time
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import optax
import transformers
import work
from flax import nnx
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params
from tunix.rl import rl_cluster, utils
from tunix.rl.grpo import grpo_learner
from tunix.rl.rollout import base_rollout

NO_TOKEN = -1


class Cluster(rl_cluster.RLCluster):
    """Tunix's cluster, with a stopwatch. On one mesh, sampling and updates take turns."""

    def __init__(self, pieces: int, **options: object) -> None:
        super().__init__(**options)
        self.pieces = pieces  # How many backward passes each batch from the learner is cut into.
        # A second copy of the weights, which this learner never reads.
        self._anchor_policy_state = None
        self.steps: list[dict[str, float]] = []

    def now(self) -> float:
        jax.block_until_ready(nnx.state((self.actor_trainer.model, self.actor_trainer.optimizer)))
        return time.perf_counter()

    def start(self) -> float:
        self.started = self.now()
        return work.since_launch()

    def generate(self, prompts: list[str], **options: object) -> base_rollout.RolloutOutput:
        config = self.cluster_config.rollout_config
        config.seed = len(self.steps)  # Otherwise every step draws the same noise.
        output = super().generate(prompts, **options)
        # Tunix drops the stop token, which the other trainers count.
        self.length = float(np.mean([min(len(ids) + 1, config.max_tokens_to_generate) for ids in output.tokens]))
        self.shortest = min(map(len, output.tokens))
        return output

    def score(self, own: work.Work, completions: list[str], answer: np.ndarray) -> list[float]:
        assert len(completions) == own.prompts * own.group
        assert not own.fixed or self.shortest == own.new_tokens
        rewards = work.reward(completions, list(answer))
        self.flat = float(np.mean(np.ptp(np.reshape(rewards, (-1, own.group)), axis=1) == 0))
        self.sampled = time.perf_counter()  # The replies are on the host, so the device has finished.
        return rewards

    def update_actor(self, batches: list[grpo_learner.TrainExample], *arguments: object) -> None:
        if self.pieces > 1:
            (batch,) = batches
            size = len(batch.advantages) // self.pieces
            batches = [utils.get_batch_slice(batch, slice(at * size, (at + 1) * size)) for at in range(self.pieces)]
        super().update_actor(batches, *arguments)
        if self.actor_trainer.train_steps // self.pieces > len(self.steps):
            ended = self.now()
            seconds = {"step": ended - self.started, "sampling": self.sampled - self.started}
            self.steps.append(seconds | {"length": self.length, "flat": self.flat})
            self.started = ended  # So the steps add up to the wall time.


def load_model(folder: Path, mesh: jax.sharding.Mesh) -> llama.Llama3:
    """Tunix has no config for SmolLM2, which is a Llama."""
    source = json.loads((folder / "config.json").read_text())
    config = llama.ModelConfig(
        num_layers=source["num_hidden_layers"],
        vocab_size=source["vocab_size"],
        embed_dim=source["hidden_size"],
        hidden_dim=source["intermediate_size"],
        num_heads=source["num_attention_heads"],
        head_dim=source["hidden_size"] // source["num_attention_heads"],
        num_kv_heads=source["num_key_value_heads"],
        rope_theta=source["rope_theta"],
        norm_eps=source["rms_norm_eps"],
        weight_tying=source["tie_word_embeddings"],
        remat_config=llama.RematConfig.NONE,
    )
    # Tunix 0.1.7's Llama never passes the config's theta on, and would rotate with 1,000,000.
    llama.apply_rope = functools.partial(llama.apply_rope, rope_theta=config.rope_theta)
    return params.create_model_from_safe_tensors(str(folder), config, mesh, dtype=jax.numpy.float32)


def load_tokenizer(folder: Path) -> transformers.PreTrainedTokenizerBase:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.bos_token = None  # Tunix would put it before every prompt.
    # Tunix masks the padding token wherever it is, and SmolLM2's own is the one that ends each turn of a prompt.
    tokenizer.pad_token = "<empty_output>"
    return tokenizer


def main(arguments: argparse.Namespace) -> None:
    own = arguments.work
    if own.shape or own.device != "cpu":
        raise SystemExit("Tunix is timed only on SmolLM2 on the CPU: choose work A, B or C.")
    rows = own.prompts * own.group
    sizes = [size for size in range(1, rows + 1) if rows % size == 0]
    sizes = [size for size in sizes if size % own.group == 0 or arguments.split_groups]
    if arguments.micro_batch not in sizes:
        raise SystemExit(f"--micro-batch must be one of {sizes}. Tunix takes whole groups, unless --split-groups.")
    if not jax.config.jax_compilation_cache_dir:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(home, "jaxreflect", "compiled-tunix")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    folder = Path(arguments.model)
    if not folder.is_dir():
        folder = Path(huggingface_hub.hf_hub_download(arguments.model, "model.safetensors")).parent
        for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
            huggingface_hub.hf_hub_download(arguments.model, name)
    tokenizer = load_tokenizer(folder)
    problems = work.problems(own, arguments.steps * own.prompts, arguments.gsm8k)
    lengths = {len(tokenizer.encode(problem["prompt"])) for problem in problems}
    assert not own.fixed or lengths == {own.prompt_tokens}

    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("fsdp", "tp"))
    optimiser = optax.adamw(work.LEARNING_RATE, weight_decay=0.0)
    micro_prompts, pieces = arguments.micro_batch // own.group, 1
    if arguments.micro_batch % own.group:
        # The learner counts prompts, so we cut its batch, and accumulate as its trainer would.
        micro_prompts, pieces = own.prompts, rows // arguments.micro_batch
        optimiser = optax.MultiSteps(optimiser, pieces)
    config = rl_cluster.ClusterConfig(
        role_to_mesh={rl_cluster.Role.ACTOR: mesh, rl_cluster.Role.ROLLOUT: mesh},
        rollout_engine="vanilla",
        training_config=rl_cluster.RLTrainingConfig(
            actor_optimizer=optimiser,
            max_steps=arguments.steps * pieces,
            eval_every_n_steps=arguments.steps,  # Required, but there is nothing to evaluate on.
            mini_batch_size=own.prompts,
            # With None, Tunix keeps no gradient accumulator.
            train_micro_batch_size=micro_prompts if micro_prompts < own.prompts else None,
            rollout_micro_batch_size=own.prompts,
            metrics_logging_options=None,
        ),
        rollout_config=base_rollout.RolloutConfig(
            max_tokens_to_generate=own.new_tokens,
            # The longest of the run: a width for each step would compile each step.
            max_prompt_length=max(lengths),
            kv_cache_size=max(lengths) + own.new_tokens,
            temperature=1.0,
            top_p=1.0,  # None would be greedy. At 1, Tunix does not sort.
            top_k=None,
            eos_tokens=[NO_TOKEN if own.fixed else tokenizer.eos_token_id],
        ),
    )
    cluster = Cluster(pieces, actor=load_model(folder, mesh), tokenizer=tokenizer, cluster_config=config)

    def reward(completions: list[str], answer: np.ndarray, **columns: object) -> list[float]:
        return cluster.score(own, completions, answer)

    # In Tunix's favour: no reference pass, and with one iteration none for the old policy.
    algorithm = grpo_learner.GRPOConfig(num_generations=own.group, num_iterations=1, beta=0.0)
    learner = grpo_learner.GRPOLearner(cluster, algorithm, reward)
    assert not learner.should_sync_weights and not learner.can_enable_async_rollout
    prompts = np.reshape([problem["prompt"] for problem in problems], (-1, own.prompts))
    answers = np.reshape([problem["answer"] for problem in problems], (-1, own.prompts))
    began = cluster.start()
    learner.train({"prompts": texts, "answer": answer} for texts, answer in zip(prompts, answers, strict=True))
    assert len(cluster.steps) == arguments.steps
    work.report(f"Tunix {importlib.metadata.version('google-tunix')}", began, cluster.steps, work.peak_memory())


if __name__ == "__main__":
    parser = work.parser()
    # The activations of one group of work C take about 25 GB.
    parser.add_argument("--split-groups", action="store_true", help="allow a micro-batch smaller than a group")
    main(parser.parse_args())
