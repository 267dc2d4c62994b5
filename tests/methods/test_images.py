"""Every method keeps a problem's images in each context that needs them, or refuses the problem at once."""

import dataclasses
import functools
import re
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import jaxreflect
from jaxreflect import UserError, images
from jaxreflect.configs import _vision_papers
from jaxreflect.methods.parts import helper
from jaxreflect.model.image_tokens import id_of
from jaxreflect.model.tokenizer import Tokenizer
from jaxreflect.run.storage import method_state
from jaxreflect.tasks.data.sources import load_problems
from jaxreflect.tasks.puzzles import vault
from tests.guard import cases, scripted
from tests.helpers import ROOT, assert_trees_close, keys_of, load, read_jsonl
from tests.helpers import scripted as scripted_actor
from tests.methods.playing import FILE
from tests.run.runs import contents, final_state

REFUSING = ("batcoder", "serl", "spell", "sws", "tool_r0")
# Options that store contexts, rewrite questions or cut texts.
VARIANTS = """
grpo replay=buffer
grpo reward=cross_vote paraphrase_column=None
grpo reward=judge judge_prompt={problem}.{response}Score.
trace annotator=self error_spans=reverse hold_steps=3
self_distillation teacher_sees=advice, coach=model coach_model=lab-teacher
erl replay=buffer
lab_agents:grpo replay=successes replayed=1
lab_agents:grpo replay=buffer
lab_agents:erl feedback_characters=12
dynamic_history feedback_characters=12
""".strip().split("\n")
EVERYDAY = ("grpo", "trace", "sdpo", "erl", "srpo", "svr_r1", "ahpo", "co_reward", "eva", "serl", "early_experience")
CASES = [case for case in (*scripted.NAMES, *VARIANTS) if case not in _vision_papers.KEYS]


@functools.cache
def picture_for(text):
    return images.image(Image.frombytes("RGB", (1, 1), zlib.crc32(text.encode()).to_bytes(4)[1:]))


def plain(text):
    return images.replaced(text, lambda key: "")


class Pictured(scripted.Scripted):
    """The labs' text models, for which an image is two tokens. Each question and observation begins with one."""

    def __init__(self, config, monkeypatch):
        encode, load_sets, serve = Tokenizer._encode, scripted._cached_sets, scripted.InProcess.map

        def with_image_ids(tokenizer, text, **options):
            assert not re.search(r"<image|\] \w*:?[0-9a-f]+>", plain(text)), f"A tag is broken in: {text}"
            parts = images.replaced(text, lambda key: f"\0{key}\0").split("\0")
            ids = ((id_of(it),) * 2 if i % 2 else encode(tokenizer, it, **options) for i, it in enumerate(parts))
            return tuple(token for part in ids for token in part)

        def pictured(problems):
            if config.env.name:
                return problems
            return [dataclasses.replace(it, prompt=picture_for(it.question) + it.question) for it in problems]

        def pictured_sets(*arguments, **options):
            train, sets = load_sets(*arguments, **options)
            return pictured(train), {name: pictured(problems) for name, problems in sets.items()}

        def pictured_outcomes(pool, *arguments, **options):
            outcomes = [(it, it.position.observation) for it in serve(pool, *arguments, **options)]
            return [it._replace(position=it.position._replace(observation=picture_for(s) + s)) for it, s in outcomes]

        monkeypatch.setattr(vault, "read", lambda text, read=vault.read: read(plain(text)))
        monkeypatch.setattr(Tokenizer, "_encode", with_image_ids)
        monkeypatch.setattr(scripted, "_cached_sets", pictured_sets)
        monkeypatch.setattr(scripted.InProcess, "map", pictured_outcomes)
        super().__init__(config, monkeypatch)
        self.problems = [dataclasses.replace(problem, prompt=plain(problem.question)) for problem in self.problems]

    def _completion(self, model, context, *others):
        return super()._completion(model, plain(context), *others)


@pytest.mark.parametrize("case", [pytest.param(c, marks=() if c in EVERYDAY else pytest.mark.contract) for c in CASES])
def test_a_method_keeps_images_or_refuses_them(case, monkeypatch):
    name, keys = cases.parse(case)
    if name in REFUSING:
        with pytest.raises(UserError, match=f"has an image. {name} writes problems of its own"):
            Pictured(scripted.config(name, **keys), monkeypatch)
        return
    run, rows = Pictured(scripted.config(name, **keys), monkeypatch), []
    for _ in range(4):
        rows += run.step()[0]
        run.state = dataclasses.replace(run.state, method=method_state.decode(method_state.encode(run.state.method)))
    run.trainer.evaluate(run.state)

    for row in rows:
        assert not (row.covered & (np.array(row.tokens) < 0)).any(), f"A {row.role} is trained on an image."
        if row.role in ("attempt", "retry", "replay", "expert"):
            assert all(map(keys_of, (row.context, *row.contexts.values()))), f"A {row.role} sees no image."
    contexts = {tuple(context) for call in run.log for context in call.get("contexts", ())}
    contexts |= {context for row in rows for context in (row.context, *row.contexts.values())}
    assert any(map(keys_of, contexts))
    questions = [] if run.trainer.settings.env.name else [problem.question for problem in run.problems]
    for context in contexts:
        text = run.trainer.model.tokenizer.decode(context)
        assert images.keys_in(text) or not keys_of(context), "An image's id was garbled."
        assert all(picture_for(question) in text for question in questions if question in text), text


def test_a_text_that_loses_its_middle_has_only_whole_images():
    actor, text = scripted_actor(), " ".join(picture_for(letter) for letter in "abcdefgh")
    for tokens in range(0, len(text), 7):
        kept = helper.shortened(actor, text, tokens)
        assert len(kept) <= tokens and plain(kept).strip() in ("", "[...]")


# The roles of the rows that each logs, and the names of their further contexts.
FAMILIES = {
    "grpo": {"attempt"},
    "trace": {"attempt", "teacher"},
    "sdpo": {"attempt", "teacher"},
    "erl": {"attempt", "reflection", "retry", "distilled"},
    "srpo": {"attempt"},
    "svr_r1": {"attempt", "chat"},
    "ahpo": {"attempt", "expert"},
}
# The same sizes for all, so that they share compiled programs.
SMALL = {"steps": 2, "eval.problems": 0, "mesh.fsdp": 1, "engine.squeeze": False, "engine.micro_batch_tokens": 512}
SMALL |= {"engine.micro_batch": None, "rollout.prompts": 4, "rollout.group_size": 4}


def on_shapes(method, **keys):
    """One question about four pictures. At this temperature the model is often wrong."""
    task = {"data.train": "shapes:count:side=32:size=4", "rollout.temperature": 2.0}
    return jaxreflect.load_config(f"lab_vision:{method}", SMALL | task | keys)


def logged_steps(workdir):
    return [*map(read_jsonl, sorted((workdir / "rollouts").glob("train*")))]


@pytest.mark.contract
@pytest.mark.parametrize("method", FAMILIES)
def test_a_family_trains_with_its_problems_image_in_every_context(method, tmp_path):
    config = on_shapes(method)
    result, roles = jaxreflect.train(config, tmp_path), set()
    assert all(line["grad_norm"] > 0 and line["sampler_gap"] < 1e-3 for line in result.metrics)
    pictures = {problem.id: images.keys_in(problem.question) for problem in load_problems(config.data.train)}
    assert len(set(map(tuple, pictures.values()))) == 4
    for rows in logged_steps(tmp_path):
        problems = {row["group"]: row["problem"] for row in rows if "problem" in row}
        for row in rows:
            roles |= {row["role"], *row["contexts"]}
            for context in (row["context"], *row["contexts"].values()):
                assert images.keys_in(context) == pictures[problems[row["group"]]]
    assert roles == FAMILIES[method]


def assert_resumes_in_a_new_process(config, folder):
    """Where no image is known but those of the data and the checkpoint."""
    jaxreflect.train(config, folder / "whole")
    jaxreflect.train({**config.to_dict(), "steps": 1}, folder / "parts")
    command = ["train", "--workdir", folder / "parts", f"--config.steps={config.steps}"]
    subprocess.run([sys.executable, "-m", "jaxreflect", *command], check=True, cwd=ROOT)
    whole, parts = (final_state(folder / name, load("lab-vision")) for name in ("whole", "parts"))
    assert_trees_close((whole.weights, whole.optimizer), (parts.weights, parts.optimizer), 0)
    assert contents(folder / "whole/rollouts") == contents(folder / "parts/rollouts")
    assert any(row["role"] == "replay" for row in logged_steps(folder / "parts")[-1])


@pytest.mark.contract
def test_erl_resumes_exactly_with_images_in_its_buffer(tmp_path):
    assert_resumes_in_a_new_process(on_shapes("erl", **{"steps": 3, "method.replay": "buffer"}), tmp_path)


@pytest.mark.contract
def test_stored_episodes_resume_exactly_with_the_images_that_their_environment_drew(tmp_path):
    keys = {"data.train": "levels:size=4", "env.name": f"{FILE}:Painter", "env.workers": 1, "method.replay": "buffer"}
    keys |= {"steps": 3, "rollout.max_turns": 2, "rollout.turn_tokens": 4}
    assert_resumes_in_a_new_process(on_shapes("grpo", **keys), tmp_path)
