"""MiniRL with routing replay on Qwen3-30B-A3B, for eight GPUs: 64 x 8 samples of up to 8,192 tokens, in four updates.

    jaxreflect plan --config minirl_qwen3_30b_a3b --gpu h100-8
    jaxreflect train --config minirl_qwen3_30b_a3b --workdir runs/minirl --config.data.train=FILE

It has not been run, so plan it first. AdamW's state would not fit on eight H100s, so it trains with Adafactor.
"""

from ml_collections import ConfigDict

from jaxreflect.run.config import default_config

_SHAPE = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "norm_topk_prob": True,
    "vocab_size": 151_936,
    "max_position_embeddings": 40_960,
    "tie_word_embeddings": False,
}


def get_config(method: str = "minirl") -> ConfigDict:
    config = default_config(method)
    config.model.update(name="Qwen/Qwen3-30B-A3B", shape=_SHAPE)
    config.mesh.update(platform="gpu", expert=8)
    config.data.train = "openthoughts_math.jsonl"  # See docs/hardware/tpus.md.
    config.verifier = "math"
    config.steps = 200
    config.rollout.update(prompts=64, group_size=8, max_prompt_tokens=1024, max_new_tokens=8192, routing_replay=True)
    config.optimizer.update(name="adafactor", minibatches=4)
    config.eval.update(every=50, problems=64, samples=8, temperature=0.6, top_p=0.95, top_k=20)
    config.checkpoint.every = 5
    return config
