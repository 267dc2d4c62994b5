"""Writes SmolLM2-135M-Instruct in llama.cpp's format, with the Python of experiments/peers.txt: to_gguf.py FILE"""

import json
import sys
from pathlib import Path

import gguf
import huggingface_hub
import safetensors.torch

FOLDER = Path(
    huggingface_hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
)
config, tokenizer, settings = (
    json.loads((FOLDER / f"{it}.json").read_text()) for it in ("config", "tokenizer", "tokenizer_config")
)
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_head_count(heads["q_proj"])
writer.add_head_count_kv(heads["k_proj"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
writer.add_rope_freq_base(float(config["rope_theta"]))

pieces, special = (
    sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get),
    {it["content"] for it in tokenizer["added_tokens"]},
)
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(pieces)
writer.add_token_types([gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in pieces])
writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(settings["chat_template"])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, tensor in safetensors.torch.load_file(FOLDER / "model.safetensors").items():
    values = tensor.float().numpy()
    if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring channels, and not a head's two halves.
        values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
