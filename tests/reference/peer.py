"""Asks transformers and TRL for what `make test-parity` compares with: peer.py FUNCTION REQUEST.json ANSWER.pickle"""

import json
import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import accelerate
import datasets
import make
import torch
import transformers
import trl

_PLAIN = {
    "kind": "GRPOTrainer",
    "importance_sampling_level": "token",
    "epsilon_low": 0.2,
    "epsilon_high": 0.2,
    "beta": 0,
}
_PLAIN |= dict.fromkeys(
    ("use_vllm", "aux_loss_enabled", "_entropy_bonus_enabled", "args.use_bias_correction_kl"), False
)
_PLAIN |= dict.fromkeys(("args.delta", "off_policy_mask_threshold", "vllm_importance_sampling_clip_min"))
_PLAIN |= dict.fromkeys(("top_entropy_quantile", "current_gradient_accumulation_steps", "args.steps_per_generation"), 1)


def model_outputs(name, chats=make.CHATS, new_tokens=32):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chat_ids = [tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in chats]
    replies = [
        model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=new_tokens)[0, len(ids) :].tolist()
        for ids in chat_ids
    ]
    tokens = tokenizer("\n".join(make.TEXTS * 8))["input_ids"]
    return make.tokenizer_outputs(tokenizer) | {
        "chats": chats,
        "chat_ids": chat_ids,
        "replies": replies,
        "reply_texts": tokenizer.batch_decode(replies, skip_special_tokens=True),
        "tokens": tokens,
        "logits": logits([name], tokens)[0],
    }


def logits(names, tokens):
    """Each model is loaded with no options but its precision, and must use exactly the tensors that it has."""
    found = []
    for name in names:
        load = transformers.AutoModelForCausalLM.from_pretrained
        model, report = load(name, dtype=torch.float32, output_loading_info=True)
        assert not any(report.values()), report
        with torch.no_grad():
            found.append(model(torch.tensor([tokens])).logits[0].numpy())
    return found


def rendered(names, cases):
    """The published chat templates that TRL carries, and their text for each case."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(make.DATA / "tokenizer_json")
    found = []
    for name in names:
        template = (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text()
        shared = {"chat_template": template, "tokenize": False, "add_generation_prompt": True}
        texts = [
            tokenizer.apply_chat_template(messages, tools, **shared | options) for messages, tools, options in cases
        ]
        found.append((template, texts))
    return found


def policy_losses(cases, tensors):
    """TRL's own loss and its gradient, for each trainer's settings. Given log-probabilities stand for the model."""
    given = {name: torch.tensor(own) for name, own in tensors.items()}
    mask, found = given["mask"], []
    inputs = dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids", "completion_mask"), mask)
    inputs |= {"old_per_token_logps": given["old"], "old_logps": (given["old"] * mask).sum(1)}
    inputs |= {"ref_per_token_logps": given["reference"], "sampling_per_token_logps": given["sampler"]}
    for settings in cases:
        logprobs = given["new"].clone().requires_grad_()
        trainer = mock.MagicMock(**_PLAIN | settings)
        trainer._get_per_token_logps_and_entropies.return_value = logprobs, torch.zeros_like(logprobs), None
        trainer.accelerator = accelerate.Accelerator(cpu=True)
        own = inputs | {"advantages": torch.tensor(settings["advantages"]), "num_items_in_batch": mask.sum()}
        loss = getattr(trl, trainer.kind)._compute_loss(trainer, None, own)
        loss.backward()
        found.append((loss.item(), logprobs.grad.numpy()))
    return found


def preference_losses(kind, model, rows, settings, reference=None):
    """The loss of a real trainer on all of `rows` as one batch, and its gradient by tensor name."""
    load = transformers.AutoModelForCausalLM if reference else transformers.AutoModelForSequenceClassification
    models = {"model": model} | ({"ref_model": reference} if reference else {})
    models = {key: load.from_pretrained(name, dtype=torch.float32) for key, name in models.items()}
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(1)  # One that no row ends with.
    models["model"].config.pad_token_id = 1
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
    with tempfile.TemporaryDirectory() as folder:
        config = getattr(trl, f"{kind}Config")(folder, **plain, **settings)
        given = {"args": config, "train_dataset": datasets.Dataset.from_list(rows), "processing_class": tokenizer}
        trainer = getattr(trl, f"{kind}Trainer")(**models, **given)
        loss = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    loss.backward()
    return loss.item(), {name: tensor.grad.numpy() for name, tensor in trainer.model.named_parameters()}


def sentence_embeddings(name, texts):
    return make.sentence_embeddings(name, texts)


if __name__ == "__main__":
    function, request, answer = sys.argv[1:]
    Path(answer).write_bytes(pickle.dumps(globals()[function](**json.loads(Path(request).read_text()))))
