"""Real models, exports and published chat templates against transformers, which has its own environment."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxreflect
from jaxreflect.engine.sampler import Sampling
from jaxreflect.model.source import open_model
from jaxreflect.run.problems import subset
from jaxreflect.tasks.data import load_problems
from tests.helpers import DATA, REFERENCES, all_logits, load, load_checkpoint, trained_weights, write_tensors
from tests.templates import turns

pytestmark = pytest.mark.parity

SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
GSM8K = DATA / "gsm8k" / "test.jsonl"


def assert_same_outputs(name, expected, new_tokens):
    model = load(str(name))
    contexts = [model.tokenizer.chat(chat) for chat in expected["chats"]]
    assert [list(context) for context in contexts] == expected["chat_ids"]
    assert [model.tokenizer.vocabulary.encode(text, framed=True) for text in expected["texts"]] == expected["raw"]
    assert_same_logits(
        name, all_logits(model.programs.arch, model.weights["policy"], expected["tokens"]), expected["logits"]
    )
    groups = model.sample("policy", contexts, 1, Sampling(new_tokens, temperature=0), (0,))
    assert [list(own.tokens) for (own,) in groups] == expected["replies"]
    assert [model.tokenizer.decode(own.tokens) for (own,) in groups] == expected["reply_texts"]


def assert_same_logits(label, ours, theirs, tolerance=1e-3):
    gap = np.abs(ours - theirs).max()
    print(f"\n{label}: the largest gap over {len(ours)} positions is {gap:.1e}")
    assert gap < tolerance


@pytest.mark.parametrize("name", [SMALL, LARGE])
def test_ids_logits_and_greedy_replies(name, peer):
    assert_same_outputs(name, peer("model_outputs", name=name), 32)


@pytest.mark.skipif(not GSM8K.exists(), reason="needs GSM8K")
def test_greedy_replies_to_gsm8k(peer):
    chats = [problem.messages for problem in subset(load_problems(str(GSM8K)), 4)]
    assert_same_outputs(LARGE, peer("model_outputs", name=LARGE, chats=chats, new_tokens=96), 96)


@pytest.mark.parametrize("rank", [0, 8], ids=["full", "lora"])
def test_an_exported_model_gives_our_logits_in_transformers(rank, peer, tmp_path):
    overrides = {"steps": 2, "eval.problems": 0, "lora.rank": rank, "optimizer.learning_rate": 1e-4, "mesh.fsdp": 1}
    config = jaxreflect.load_config("quickstart:sft", overrides)
    run = jaxreflect.train(config, tmp_path / "run").workdir
    expected = peer("model_outputs", name=jaxreflect.export(run, tmp_path / "out"), new_tokens=1)
    ours = all_logits(*trained_weights(config, run), expected["tokens"])  # With LoRA, not merged.
    assert_same_logits(f"export at rank {rank}", ours, expected["logits"])
    assert np.abs(ours - all_logits(*load_checkpoint(SMALL), expected["tokens"])).max() > 0.1
    assert [list(open_model(SMALL).tokenizer().chat(chat)) for chat in expected["chats"]] == expected["chat_ids"]


def test_transformers_reads_what_we_write_for_each_family(peer, tmp_path):
    tokens, ours = list(range(3, 40)), {}
    for file in sorted(REFERENCES.glob("*/expected.npz")):
        arch, params = load_checkpoint(file.parent)
        params, folder = jax.tree.map(lambda leaf: leaf * 1.1, params), tmp_path / file.parent.name
        folder.mkdir()
        write_tensors(folder, params, arch, "float32", file_bytes=10_000)
        (folder / "config.json").write_bytes(open_model(str(file.parent)).files["config.json"])
        ours[folder] = all_logits(arch, params, tokens)
    for folder, theirs in zip(ours, peer("logits", names=list(ours), tokens=tokens), strict=True):
        assert_same_logits(folder.name, ours[folder], theirs, 1e-4)


def test_published_chat_templates_render_as_in_transformers(peer):
    turns = [
        ("system", "Be brief."),
        ("user", "2+2?"),
        ("assistant", "<think>\nEasy.\n</think>\n\n4"),
        ("user", "Sure?"),
    ]
    chat = [{"role": role, "content": content} for role, content in turns]
    tool = {"name": "add", "description": "Adds <é>.", "parameters": {"type": "object", "properties": {}}}
    dated = {"date_string": "26 Jul 2024"}  # Ours is fixed, and theirs is today's.
    cases = [(chat[1:2], None, dated), (chat, None, dated), (chat, None, dated | {"enable_thinking": False})]
    cases.append((chat[1:2], [{"type": "function", "function": tool}], dated))
    names = [
        "qwen2",
        "qwen2_5",
        "qwen3",
        "qwen3_training",
        "qwen3_thinking_2507",
        "llama3",
        "llama3_1",
        "llama3_2",
        "gemma3",
    ]
    source = open_model(str(REFERENCES / "tokenizer_json"))
    for name, (template, texts) in zip(names, peer("rendered", names=names, cases=cases), strict=True):
        own = dataclasses.replace(source, files={**source.files, "chat_template.jinja": template.encode()})
        for (messages, tools, options), text in zip(cases, texts, strict=True):
            ours = own.tokenizer(template_options=options).render(messages, [tool] if tools else [])
            assert ours == text if not tools or "Adds" in text else "Adds" in ours, name
        # A second turn, built from sampled ids, is the template's own conversation.
        tokenizer = own.tokenizer()
        second = tokenizer.next_turn(tokenizer.chat(chat[1:2]), tuple(tokenizer.vocabulary.encode("4")), "Sure?")
        whole = tokenizer.render([chat[1], {"role": "assistant", "content": "4"}, chat[3]])
        # They differ only in the first turn's thinking tags, which we keep as the model saw and wrote them.
        whole = whole.replace("<think>\n\n</think>\n\n4", "4")
        assert tokenizer.decode(second, special=True).replace("<think>\n4", "4") == whole, name


def test_published_chat_templates_take_calls_roles_and_started_replies(peer):
    def agent(first, arguments, result):
        call = {"type": "function", "function": {"name": "add", "arguments": arguments}}
        return [*turns(**{first: "Be brief."}, user="2+2?"), {**turns(assistant="")[0], "tool_calls": [call]}, *result]

    dated, started = {"date_string": "26 Jul 2024"}, turns(user="2+2?", assistant="It is ")
    cases = [(agent("system", {"a": "é"}, turns(tool="4")), None, dated)]
    cases.append((started, None, dated | {"add_generation_prompt": False, "continue_final_message": True}))
    names = ["qwen2_5", "qwen3", "qwen3_thinking_2507", "llama3_1", "llama3_2"]
    source = open_model(str(REFERENCES / "tokenizer_json"))
    for name, (template, texts) in zip(names, peer("rendered", names=names, cases=cases), strict=True):
        files = {**source.files, "chat_template.jinja": template.encode()}
        tokenizer = dataclasses.replace(source, files=files).tokenizer(template_options=dated)
        first = "developer" if name.startswith("qwen") else "system"  # Llama's template writes any role.
        assert tokenizer.render(agent(first, '{"a": "é"}', turns(ipython="4"))) == texts[0], name
        assert tokenizer.decode(tokenizer.chat(started[:1], started="It is "), special=True) == texts[1], name
        assert tokenizer.read_rendered(texts[0]) and tokenizer.read_rendered(texts[1]), name
