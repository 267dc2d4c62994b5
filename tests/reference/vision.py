"""What transformers makes of chats with images. It needs transformers, and not jaxreflect.

python vision.py                 # Remakes the tiny models and their outputs in tests/reference/vision.
python vision.py MODEL OUT.json  # The token ids and greedy replies of a model or an adapter.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import peft
import tokenizers
import torch
import transformers
from PIL import Image, ImageDraw

FOLDER = Path(__file__).parent / "vision"
LAST = 6  # Logits are kept for so many of a chat's last tokens.
REPLY = 12

SIZES = {"wide.png": (75, 38), "tall.png": (21, 58), "small.png": (9, 9)}
CHATS = [
    [{"role": "user", "content": ["wide.png", "What is in this picture?"]}],
    [
        {"role": "user", "content": ["Compare ", "tall.png", " with ", "small.png", "wide.png", "."]},
        {"role": "assistant", "content": ["They differ."]},
        {"role": "user", "content": ["tall.png", "Which colours does this one have?"]},
    ],
    [{"role": "user", "content": ["Name a colour."]}],
]

TEXT = {
    **{"vocab_size": 320, "hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 3, "head_dim": 12},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 512},
    **{"bos_token_id": None, "eos_token_id": 256, "pad_token_id": None},
}
TOWER = {"hidden_size": 16, "intermediate_size": 12, "patch_size": 3}
QWEN_TOWER = TOWER | {"depth": 3, "num_heads": 2, "out_hidden_size": 24}
QWEN_TEXT = TEXT | {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [2, 2, 2]}}
QWEN_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
QWEN_IDS = {"vision_start_token_id": 258, "vision_end_token_id": 259, "image_token_id": 260, "video_token_id": 261}
SMOL_TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
SMOL_TOKENS += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
SMOL = {
    "text_config": TEXT | {"model_type": "llama"},
    "vision_config": TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 18},
    **{"scale_factor": 2, "image_token_id": 258},
}
MODELS = {
    "idefics3": SMOL,
    "qwen2_5_vl": {
        "text_config": QWEN_TEXT,
        "vision_config": QWEN_TOWER | {"window_size": 18, "fullatt_block_indexes": [1]},
        **QWEN_IDS,
    },
    "qwen3_vl": {
        "text_config": QWEN_TEXT,
        "vision_config": QWEN_TOWER | {"num_position_embeddings": 25, "deepstack_visual_indexes": [0, 1]},
        "tie_word_embeddings": True,
        **QWEN_IDS,
    },
}
MODELS["smolvlm"] = SMOL


def template(image):
    return (
        "{% for message in messages %}<|start|>{{ message['role'] }}\n{% for part in message['content'] %}"
        f"{{{{ '{image}' if part['type'] == 'image' else part['text'] }}}}"
        "{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
    )


def make_tokenizer(special):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>", "<|start|>", *special])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>")


class QwenProcessor:
    """transformers' own needs torchvision, for videos. Its image processor and tokenizer do not."""

    def __init__(self, pictures, tokenizer):
        self.pictures, self.tokenizer = pictures, tokenizer

    def save_pretrained(self, folder):
        self.pictures.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def apply_chat_template(self, messages, **options):
        return self.tokenizer.apply_chat_template(messages, tokenize=False, **options)

    def __call__(self, text, images, return_tensors):
        seen = dict(self.pictures(images[0], return_tensors="pt")) if images else {}
        first, *later = text[0].split(pad := "<|image_pad|>")
        counts = [int(grid.prod()) // self.pictures.merge_size**2 for grid in seen.get("image_grid_thw", ())]
        whole = first + "".join(pad * count + rest for count, rest in zip(counts, later, strict=True))
        inputs = self.tokenizer([whole], return_tensors=return_tensors)
        return {**inputs, **seen, "mm_token_type_ids": (inputs["input_ids"] == self.tokenizer.vocab[pad]).int()}


def make_processor(name):
    if name.startswith("qwen"):
        is_third, size = name == "qwen3_vl", {"shortest_edge": 4 * 36, "longest_edge": 45 * 36}
        colours = dict.fromkeys(["image_mean", "image_std"], [0.5] * 3) if is_third else {}
        tokenizer = make_tokenizer(QWEN_TOKENS)
        tokenizer.chat_template = template("<|vision_start|><|image_pad|><|vision_end|>")
        return QwenProcessor(transformers.Qwen2VLImageProcessorPil(patch_size=3, size=size, **colours), tokenizer)
    splits = name == "idefics3"  # The other has a tile for which the table of positions is too large.
    sizes = {"size": {"longest_edge": 41}, "max_image_size": {"longest_edge": 18 if splits else 12}}
    pictures = transformers.Idefics3ImageProcessorPil(do_image_splitting=splits, **sizes)
    return transformers.Idefics3Processor(
        pictures, make_tokenizer(SMOL_TOKENS), 9 if splits else 4, template("<image>")
    )


def draw_pictures():
    rng = np.random.default_rng(0)
    for name, (width, height) in SIZES.items():
        picture = Image.fromarray(rng.integers(200, 256, (height, width, 3), np.uint8))
        ImageDraw.Draw(picture).ellipse((1, 1, min(width, height) - 3, min(width, height) - 3), "red")
        ImageDraw.Draw(picture).rectangle((width * 0.7, height * 0.7, width - 2, height - 2), "blue")
        picture.save(FOLDER / name)


def outputs(model, processor):
    for chat in CHATS:
        parts = [
            [{"type": "image"} if part in SIZES else {"type": "text", "text": part} for part in turn["content"]]
            for turn in chat
        ]
        messages = [{"role": turn["role"], "content": content} for turn, content in zip(chat, parts, strict=True)]
        pictures = [Image.open(FOLDER / part) for turn in chat for part in turn["content"] if part in SIZES]
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        inputs = processor(text=[text], images=[pictures] if pictures else None, return_tensors="pt")
        with torch.no_grad():
            logits = model(**inputs, logits_to_keep=LAST).logits[0]
            whole = model.generate(**inputs, max_new_tokens=REPLY, do_sample=False)[0].tolist()
        ids = inputs["input_ids"][0].tolist()
        yield {
            "chat": chat,
            "ids": ids,
            "reply": whole[len(ids) :],
            "logits": logits[:, :320].numpy().round(6).tolist(),
        }


def load(name):
    adapter = Path(name, "adapter_config.json")
    base = json.loads(adapter.read_text())["base_model_name_or_path"] if adapter.exists() else name
    model = transformers.AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(model, name) if adapter.exists() else model
    if model.config.model_type.startswith("qwen"):
        parts = transformers.Qwen2VLImageProcessorPil, transformers.AutoTokenizer
        return model.eval(), QwenProcessor(*(part.from_pretrained(name) for part in parts))
    return model.eval(), transformers.AutoProcessor.from_pretrained(name)


def write_model(name, fields):
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(transformers.AutoConfig.for_model(name, **fields))
    with torch.no_grad():
        for parameter in model.parameters():  # Norms and biases too, which start as constants.
            parameter.add_(torch.randn_like(parameter) * 0.2)
    model.generation_config.eos_token_id = 256
    model.to(torch.bfloat16).save_pretrained(FOLDER / name)
    make_processor(name).save_pretrained(FOLDER / name)
    found = list(outputs(*load(str(FOLDER / name))))
    np.save(FOLDER / name / "logits.npy", np.array([chat.pop("logits") for chat in found], np.float32))
    (FOLDER / name / "expected.json").write_text(json.dumps(found))


if __name__ == "__main__":
    if sys.argv[1:]:
        Path(sys.argv[2]).write_text(json.dumps(list(outputs(*load(sys.argv[1])))))
    else:
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir()
        draw_pictures()
        for name, fields in MODELS.items():
            write_model(name, fields)
