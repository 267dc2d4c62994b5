"""Real models against transformers, which runs in its own environment."""

import json
import os
import subprocess

import numpy as np
import pytest

from jaxreflect.engine.sampler import Sampling
from tests.helpers import ROOT, all_logits, load

pytestmark = pytest.mark.parity


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"])
def test_ids_logits_and_greedy_replies(name, tmp_path):
    command = [os.environ["PEER_PYTHON"], ROOT / "tests/reference/make.py", "--model", name, "--out", tmp_path / "x"]
    subprocess.run(command, check=True)
    expected = np.load(tmp_path / "x.npz")
    outputs = json.loads(str(expected["outputs"]))
    model = load(name)

    contexts = [model.tokenizer.chat(chat) for chat in outputs["chats"]]
    assert [list(context) for context in contexts] == outputs["chat_ids"]
    assert [model.tokenizer.vocabulary.encode(text, framed=True) for text in outputs["texts"]] == outputs["raw"]

    logits = all_logits(model.programs.arch, model.weights["policy"], expected["tokens"])
    gap = np.abs(logits - expected["logits"]).max()
    print(f"{name}: the largest gap over {len(logits)} positions is {gap:.1e}")
    assert gap < 1e-3

    replies = [own.tokens for (own,) in model.sample("policy", contexts, 1, Sampling(32, temperature=0), (0,))]
    assert [list(reply) for reply in replies] == outputs["replies"]
    assert [model.tokenizer.decode(reply) for reply in replies] == outputs["reply_texts"]
