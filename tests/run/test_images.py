"""Images in a run: in its directory, after a resume or a fork, in its report, and on the command line."""

import contextlib
import json
import random
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import jaxreflect
from jaxreflect import files, images
from jaxreflect.cli import main
from jaxreflect.environments import Environment, Step
from jaxreflect.errors import UserError
from jaxreflect.lab import reporting
from jaxreflect.model.image_tokens import id_of
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.trainer import Trainer
from jaxreflect.tasks.data import pictures
from tests.helpers import smoke, write_jsonl
from tests.lab.made_up import episode, write_run
from tests.run.bucket import mock_bucket
from tests.run.runs import untimed


def noise(seed, side=16):
    return Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side))


def forget_images(monkeypatch):
    """As a new process has."""
    monkeypatch.setattr(images, "_readers", {})


def page_data(report):
    return json.loads(re.search(r'id="data">(.*?)</script>', report.html)[1])


@pytest.fixture(params=["disk", "bucket"])
def run(request, tmp_path):
    with mock_bucket() if request.param == "bucket" else contextlib.nullcontext():
        yield RunDirectory("gs://mock/run" if request.param == "bucket" else tmp_path)


def test_a_run_stores_once_each_image_that_a_tag_or_a_token_refers_to(run, monkeypatch):
    keys = images.keys_in("".join(images.image(noise(seed)) for seed in range(5)))
    with run.locked():
        run.write_rollouts("train", 1, iter([{"context": images.tag(keys[0]) * 2, "reward": -1}]))
        run.keep_images({"text": [images.tag(keys[1])], 3: (7, id_of(keys[2]), -2), "ids": np.array([id_of(keys[3])])})
    assert files.names(run.path / "images") == sorted(f"{key}.png" for key in keys[:4])
    forget_images(monkeypatch)
    RunDirectory(run.path).adopt_images()
    assert images.pixels_of(keys[3]).tobytes() == noise(3).tobytes() and not images.is_known(keys[4])


def test_a_report_holds_thumbnails_up_to_its_budget_and_says_what_it_lacks(tmp_path, monkeypatch):
    first, second = (images.image(noise(seed, 400)) for seed in (10, 11))
    run = RunDirectory(write_run(tmp_path / "run", [0.1, 0.2], steps=1, rows=episode()))
    records = run.read_rollouts("train", 1)
    records[0] |= {"context": first + "Long. " * 500, "feedback": second}
    with run.locked():
        run.write_rollouts("train", 1, records)
    forget_images(monkeypatch)
    (shown,) = page_data(reporting.report(run.path))["rollouts"]
    assert first in shown["groups"][0]["prompt"] and list(shown["images"]) == images.keys_in(first + second)
    assert all(uri.startswith("data:image/jpeg;base64,") and len(uri) < 30_000 for uri in shown["images"].values())

    monkeypatch.setattr(reporting, "_IMAGE_BYTES", max(map(len, shown["images"].values())))
    assert "1 images of" in (report := reporting.report(run.path)).html
    assert len(page_data(report)["rollouts"][0]["images"]) == 1


def test_a_model_behind_an_endpoint_refuses_an_image_before_any_request():
    with pytest.raises(UserError, match="an endpoint gets only text"):
        jaxreflect.generate("endpoint:m", [noise(0), "What?"], overrides={"endpoint.url": "http://127.0.0.1:1/v1"})


def test_a_text_only_model_reads_the_text_alone_unless_the_prompt_asks_for_the_image(tmp_path, caplog):
    noise(0).save(tmp_path / "a.png")

    def trainer(prompt, *files, model="tiny"):
        write_jsonl(tmp_path / "rows.jsonl", [{"prompt": prompt, "answer": "4", "image": file} for file in files])
        keys = {"data.train": str(tmp_path / "rows.jsonl"), "eval.problems": 0, "model.name": model}
        return Trainer(resolve(smoke(**keys)))

    assert [problem.prompt for problem in trainer("2+2?", "a.png", "gone.png").problems] == ["2+2?"] * 2
    assert caplog.text.count("the model will not see it") == 1
    loaded = jaxreflect.load_problems(str(tmp_path / "rows.jsonl"))
    assert pictures.as_read_for(lambda: True, loaded)[0].images
    assert [problem.prompt for problem in pictures.as_read_for(lambda: False, loaded)] == ["2+2?"] * 2
    with pytest.raises(UserError, match="takes only text"):
        trainer("<image>2+2?", "a.png")
    with pytest.raises(UserError, match=r"line 2: .*gone\.png"):
        trainer("2+2?", "a.png", "gone.png", model="tiny-vision")


class Static(Environment):
    """Every observation is a new image, and half of all episodes are won."""

    def reset(self, seed, problem):
        self.turns = 0
        return Step(jaxreflect.image(noise(seed)))

    def step(self, action):
        self.turns += 1
        won = self.turns == 2 and random.random() < 0.5
        return Step(jaxreflect.image(noise(random.random())), float(won), self.turns == 2, won)


@pytest.mark.contract
def test_replayed_episodes_find_their_images_after_a_resume_and_in_a_fork(tmp_path, monkeypatch):
    def config(steps):
        keys = {"model.name": "tiny-vision", "env.name": Static, "env.workers": 1, "data.train": "levels:size=2"}
        keys |= {"rollout.prompts": 2, "rollout.group_size": 4, "rollout.turn_tokens": 4, "rollout.max_new_tokens": 64}
        keys |= {"method.replay": "buffer", "rollout_log.every": 100, "eval.problems": 0}
        return smoke(steps=steps, **keys)

    whole = jaxreflect.train(config(5), tmp_path / "whole")
    logged = images.keys_in(str(RunDirectory(whole.workdir).read_rollouts("train", 1)))
    assert set(logged) < {file.stem for file in (tmp_path / "whole" / "images").iterdir()}
    jaxreflect.train(config(3), tmp_path / "parts")
    forget_images(monkeypatch)
    assert untimed(jaxreflect.train(config(5), tmp_path / "parts")) == untimed(whole)

    jaxreflect.train(config(3), tmp_path / "origin")
    forget_images(monkeypatch)
    jaxreflect.train(config(4), tmp_path / "fork", origin=tmp_path / "origin")
    shutil.rmtree(tmp_path / "origin")
    forget_images(monkeypatch)
    assert untimed(jaxreflect.train(config(5), tmp_path / "fork")) == untimed(whole)
    assert page_data(reporting.report(tmp_path / "whole"))["rollouts"][0]["images"]


@pytest.mark.contract
def test_the_command_line_and_python_show_the_model_the_same_images(tmp_path, capsys):
    def printed(prompt, *seeds):
        for seed in seeds:
            noise(seed, 32).save(tmp_path / f"{seed}.png")
        flags = [f"--image={tmp_path}/{seed}.png" for seed in seeds]
        status = main(["generate", "--model=tiny-vision", "--max-new-tokens=16", "--prompt", prompt, *flags])
        return capsys.readouterr().out.removesuffix("\n") if status == 0 else capsys.readouterr().err

    prompts = [[noise(1, 32), noise(2, 32), "A"], [noise(2, 32), "A", noise(1, 32)]]
    assert [printed("A", 1, 2), printed("<image>A<image>", 2, 1)] == [
        jaxreflect.generate("tiny-vision", prompt, max_new_tokens=16) for prompt in prompts
    ]
    assert "1 place(s) for images, but 2" in printed("<image>", 1, 2)
