"""Asks PEFT for what `make test-parity` compares with: peft_peer.py FUNCTION REQUEST.json ANSWER.pickle"""

import json
import pickle
import sys
from pathlib import Path

import peft
import torch
import transformers


def _logits(model, tokens):
    with torch.no_grad():
        return model.eval()(torch.tensor([tokens])).logits[0].numpy()


def logits(folder, tokens):
    """Through PEFT and through transformers, each of which finds the base from the adapter's config."""
    loaders = peft.AutoPeftModelForCausalLM, transformers.AutoModelForCausalLM
    return [_logits(loader.from_pretrained(folder, dtype=torch.float32), tokens) for loader in loaders]


def make(cases):
    """Saves a random adapter for each (base, folder, fields of LoraConfig, tokens), and gives its logits."""
    found = []
    for base, folder, fields, tokens in cases:
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **fields))
        with torch.no_grad():
            for weight in model.parameters():
                if weight.requires_grad:
                    weight += 0.02 * torch.randn_like(weight)
        model.save_pretrained(folder)
        found.append(_logits(model, tokens))
    return found


if __name__ == "__main__":
    function, request, answer = sys.argv[1:]
    Path(answer).write_bytes(pickle.dumps(globals()[function](**json.loads(Path(request).read_text()))))
