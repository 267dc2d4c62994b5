"""Writes the reference outputs that the tests compare with. It needs transformers, and not jaxreflect.

`make references` remakes tests/reference/data. For real models, see peer.py.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers

DATA = Path(__file__).parent / "data"
LENGTH, EVERY = 200, 13  # Logits are kept at every 13th position, to keep the files small.

SHAPE = {
    "vocab_size": 48,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
}
ORIGINAL = {"original_max_position_embeddings": 64}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


GEMMA = {
    "num_hidden_layers": 3,
    "sliding_window": 12,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "query_pre_attn_scalar": 5,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "rope_theta": 900.0, "factor": 8.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}
VISION = {
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 2,
    "patch_size": 2,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 12}
MODELS = {
    "llama_tied": ("llama", {"tie_word_embeddings": True}),
    "llama_biased": ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4}),
    "llama_linear": ("llama", rope("linear", factor=4.0)),
    "llama_dynamic": ("llama", rope("dynamic", factor=4.0)),
    "llama_yarn": ("llama", rope("yarn", factor=4.0, **ORIGINAL)),
    "llama_3": ("llama", rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2_window": ("qwen2", {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1}),
    "qwen3": ("qwen3", rope("yarn", factor=4.0, **ORIGINAL)),
    "gemma3": ("gemma3_text", GEMMA),
    "gemma3_with_vision": ("gemma3", {"text_config": SHAPE | GEMMA, "vision_config": VISION, "mm_tokens_per_image": 1}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3_moe_stacked": ("qwen3_moe", EXPERTS | {"use_sliding_window": True, "sliding_window": 12}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}),
    "mistral": ("mistral", {"sliding_window": 12}),
}
SHARDED, BFLOAT16, STACKED = "llama_3", "llama_tied", "qwen3_moe_stacked"

TEXTS = ["Ring Omar for me.", "What is 12 + 30?\nThink first.", "Grüße aus 東京 🙂", "tabs\tand  two spaces"]
CHATS = [[{"role": "user", "content": text}] for text in TEXTS] + [
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Name a colour."},
        {"role": "assistant", "content": "Red."},
        {"role": "user", "content": "And another?"},
    ]
]
TEMPLATE = """{{ bos_token }}{% for message in messages %}
<turn>{{ message['role'] }}
{{ message['content'] | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<turn>assistant
{% endif %}"""


def write_model(name, model_type, changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **(changes if "text_config" in changes else SHAPE | changes))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in model.parameters():  # Norms and biases too, which start as constants.
            parameter.add_(torch.randn_like(parameter) * 0.2)
    folder = DATA / name
    model.to(torch.bfloat16 if name == BFLOAT16 else torch.float32)
    model.save_pretrained(
        folder, max_shard_size="16KB" if name == SHARDED else "1GB", save_original_format=name != STACKED
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = torch.randint(3, SHAPE["vocab_size"], (1, LENGTH))
    with torch.no_grad():
        logits = model(tokens).logits[0].numpy()
    positions = np.arange(LENGTH)[::-EVERY]
    np.savez(folder / "expected.npz", tokens=tokens[0].numpy(), positions=positions, logits=logits[positions])


def tokenizer_outputs(tokenizer):
    chats = [tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in CHATS]
    return {"texts": TEXTS, "raw": tokenizer(TEXTS)["input_ids"], "chats": CHATS, "chat_ids": chats}


def write_tokenizer(name, settings):
    folder = DATA / name
    folder.mkdir()
    corpus = [message["content"] for chat in CHATS for message in chat] + ["system user assistant"]
    if settings["tokenizer_class"] == "LlamaTokenizer":
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus),
            model_writer=model,
            model_type="bpe",
            vocab_size=340,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
        (folder / "tokenizer.model").write_bytes(model.getvalue())
        tokens = {0: "<unk>", 1: "<s>", 2: "</s>", 340: "<turn>"}
        settings["added_tokens_decoder"] = {i: {"content": t, "special": True} for i, t in tokens.items()}
    else:
        bpe = tokenizers.ByteLevelBPETokenizer()
        bpe.train_from_iterator(corpus, 300, 1, False, special_tokens=["<unk>", "<s>", "</s>", "<turn>"])
        bpe.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        bpe.save(str(folder / "tokenizer.json"), pretty=False)
    settings |= {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    transformers.LlamaConfig(**SHAPE).save_pretrained(folder)
    outputs = tokenizer_outputs(transformers.AutoTokenizer.from_pretrained(folder))
    (folder / "expected.json").write_text(json.dumps(outputs))


def sentence_embeddings(name, texts):
    import sentence_transformers

    return sentence_transformers.SentenceTransformer(str(name), device="cpu").encode(texts, normalize_embeddings=True)


def write_sentence_encoder():
    folder, texts = DATA / "sentence-encoder", ["a cab", "Bad, BAD dab!", "", "a b c d " * 20, "\u00e0 z"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcd,!", *(f"##{letter}" for letter in "abcd")]
    transformers.BertTokenizer({piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {
        key: SHAPE[key] for key in ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    }
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=32, **sizes))
    for tensor in model.parameters():
        tensor.data.normal_(0, 0.5)
    model.save_pretrained(folder)
    (folder / "1_Pooling").mkdir(exist_ok=True)
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    files = {
        "1_Pooling/config.json": {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 24},
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(modules)
        ],
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "outputs.json").write_text(
        json.dumps(dict(zip(texts, sentence_embeddings(folder, texts).tolist(), strict=True)))
    )


def main():
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir()
    for name, (model_type, changes) in MODELS.items():
        write_model(name, model_type, changes)
    write_sentence_encoder()
    write_tokenizer("tokenizer_json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    llama = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    write_tokenizer("tokenizer_sentencepiece", llama | {"legacy": False})
    write_tokenizer("tokenizer_sentencepiece_legacy", llama | {"legacy": True})


if __name__ == "__main__":
    main()
