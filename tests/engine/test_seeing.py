"""The tower in the sampler and the learner: once for each image, nothing shared between images, and its gradient."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from jaxreflect import image
from jaxreflect.engine import head, learner, packing, seeing
from jaxreflect.engine.batches import plan_work
from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.engine.rows import Row
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import PackShape
from jaxreflect.methods import Rollout
from jaxreflect.methods.sft import SFT
from jaxreflect.model import image_tokens, lora
from jaxreflect.model.decoder import Decoder, ImageInputs, output_matrix
from jaxreflect.model.source import open_model
from jaxreflect.model.vision import patches, tower
from jaxreflect.run import models
from jaxreflect.run.settings import ModelConfig
from tests.helpers import ONE_DEVICE, ROOT, assert_trees_close, keys_of, load

pytestmark = pytest.mark.contract


def noise(seed, width=16, height=16):
    return image(Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)))


def asked(model, *contents):
    return [model.tokenizer.chat([{"role": "user", "content": content}]) for content in contents]


@pytest.fixture
def counted(monkeypatch):
    """The keys of the images that the tower is given."""
    keys, crops_of = [], seeing.crops_of
    monkeypatch.setattr(seeing, "crops_of", lambda vision, key: keys.append(key) or crops_of(vision, key))
    return keys


def test_the_sampler_and_scoring_agree_and_share_one_pass_of_the_tower(counted):
    model = load("tiny-vision")
    contexts = asked(model, f"{noise(0)}What?", f"{noise(1)}What?", f"{noise(0)}and{noise(2, 40, 24)}What?")
    groups = model.sample("policy", contexts, 2, Sampling(6, repetition_penalty=1.1), (0,))
    frozen = dataclasses.replace(model, weights={"reference": model.programs.copy(model.weights["policy"])})
    for replies in zip(*groups, strict=True):
        scored = frozen.score("reference", contexts, [reply.tokens for reply in replies], 1.0)
        np.testing.assert_allclose(np.concatenate(scored), np.concatenate([it.logprobs for it in replies]), atol=1e-4)
    assert len(counted) == len(set(counted)) == 3


def test_equal_tokens_with_different_images_share_nothing():
    model, reply = load("tiny-vision"), (5, 6, 7)
    contexts = asked(model, *(f"{noise(seed)}What is this, in a word or two?" for seed in (0, 1)))
    together = model.score("policy", contexts, [reply] * 2, 1.0)
    alone = [model.score("policy", [context], [reply], 1.0)[0] for context in contexts]
    np.testing.assert_allclose(together, alone, atol=1e-5)
    assert np.abs(alone[0] - alone[1]).max() > 1e-3
    with model.workspace.kept():
        in_turn = [model.sample("policy", [it], 1, Sampling(4, temperature=0), (0,))[0][0] for it in contexts]
    [[fresh]] = model.sample("policy", contexts[1:], 1, Sampling(4, temperature=0), (0,))
    np.testing.assert_allclose(in_turn[1].logprobs, fresh.logprobs, atol=1e-5)


def test_features_beyond_the_limit_are_computed_again_to_the_same_bits(monkeypatch, counted):
    model = load("tiny-vision")
    keys = keys_of(*asked(model, noise(0) + noise(1) + noise(2)))
    monkeypatch.setattr(seeing, "KEPT_BYTES", 2 * 4 * 2 * 64 * 4)  # Of two images.
    first = seeing.features_of(model.programs, model.weights["policy"], keys)
    again = seeing.features_of(model.programs, model.weights["policy"], keys)
    assert counted == [*keys, keys[0]]
    assert all(np.array_equal(first[key], again[key]) for key in keys)


def plain_loss(params, arch, rows):
    """Each row by itself, with the tower inside the differentiated function."""
    vision, total = arch.vision, 0
    for row in rows:
        sequence = np.array((row.context + row.tokens)[:-1])
        size, layout = len(sequence) + -len(sequence) % 32, image_tokens.layout(vision, sequence)
        features = jnp.zeros((size, 1 + len(vision.deep_layers), arch.width))
        for key in keys_of(sequence):
            places = patches.block_places(vision, patches.grid_of(vision, key).blocks)[0]
            crops = (patches.patches_of(vision, crop) for crop in patches.crops_of(vision, key))
            seen = jnp.concatenate([tower.encode(vision, "float32", params[vision.key], it)[places] for it in crops])
            at = np.flatnonzero(sequence == image_tokens.id_of(key))
            features = features.at[at].set(seen[layout.indices[at]])
        pack = packing.lay_out([[0]], {0: (row.context, row.tokens)}, PackShape(size, 32, size, 1, size), 1).pack
        inputs = ImageInputs(features[None], np.pad(layout.coordinates, [(0, size - len(sequence)), (0, 0)])[None])
        pack = pack._replace(tokens=np.maximum(pack.tokens, -1), images=inputs)
        hidden = head.hidden_states(Decoder(arch), params, pack)[0, len(row.context) - 1 : len(sequence)]
        logprobs = head.token_logprobs(hidden @ output_matrix(params).T, np.maximum(row.tokens, 0))
        total -= (logprobs * row.spread(row.mask)).sum()
    return total / sum(row.spread(row.mask).sum() for row in rows)


@pytest.mark.parametrize(
    ("name", "mesh"),
    [
        ("tiny-vision", MeshConfig(2, 2, 2)),
        (str(ROOT / "tests/reference/vision/idefics3"), MeshConfig(1, 2, 1)),
        (str(ROOT / "tests/reference/vision/qwen2_5_vl"), ONE_DEVICE),
    ],
    ids=["qwen3_vl", "idefics3", "qwen2_5_vl"],
)
def test_the_gradient_through_a_trained_tower(name, mesh):
    source = open_model(name)
    model = models.place(source, ModelConfig(train_tower=True), mesh, EngineConfig(micro_batch=1), lora.Lora())
    params, arch = models.initial_params(model, source, 0), model.programs.arch
    first, second = asked(model, f"{noise(0)}What?", f"{noise(1, 40, 8)}{noise(0)}Which?")
    episode = (*model.tokenizer.next_turn(first, (1, 2), noise(2))[len(first) :], 3, 4)
    mask = [index < 2 or index >= len(episode) - 2 for index in range(len(episode))]
    rows = [Row(first, (5, 6)), Row(first, episode, mask=mask), Row(second, (7, 8, 9))]
    work = plan_work(rows, SFT().terms(Rollout()), 0, 1, model.programs.shards)
    gradient, _ = learner.total_gradient(model.programs, {"policy": params}, work)
    expected = jax.jit(jax.grad(lambda params: plain_loss(params, arch, rows)))(jax.device_get(params))
    for tree in (gradient, expected):  # Softmax ignores it, so its gradient is only rounding.
        tree["trained_tower"]["blocks"].get("k", {}).pop("bias", None)
    assert_trees_close(gradient, expected, 2e-4)
