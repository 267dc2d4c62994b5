"""The sentence encoder, against outputs of sentence-transformers."""

import json
import shutil

import numpy as np
import pytest

from jaxreflect import UserError
from jaxreflect.methods.parts import similarity
from jaxreflect.model import embeddings
from tests.helpers import REFERENCES

SMALL = REFERENCES / "sentence-encoder"
TEXTS = [
    "A cat sat.",
    "",
    "  Ünïcödé, 数学 and 😀 [SEP] [MASK]\n",
    "def f(x):\n\treturn x ** 2",
    "many words " * 300,
    "a",
]


def test_a_random_encoder_gives_the_stored_embeddings():
    stored, embed = json.loads((SMALL / "outputs.json").read_text()), embeddings.embedder(str(SMALL))
    np.testing.assert_allclose([embed(text) for text in stored], [*stored.values()], atol=1e-5)
    options = similarity.SimilarityOptions("embedding", str(SMALL))
    vectors = np.array([*stored.values()])
    np.testing.assert_allclose(similarity.similarities([*stored], [*stored], options), vectors @ vectors.T, atol=2e-3)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "mpnet"}, "takes a BERT encoder"),
        ("1_Pooling/config.json", {"pooling_mode_mean_tokens": False}, "with mean pooling"),
        ("config.json", {"num_hidden_layers": 9}, "lacks the tensor encoder.layer.2"),
    ],
)
def test_another_kind_of_model_is_refused(tmp_path, file, changes, message):
    folder = shutil.copytree(SMALL, tmp_path / "model")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    with pytest.raises(UserError, match=message):
        embeddings.Embedder(str(folder))


@pytest.mark.parity
def test_minilm_matches_sentence_transformers(peer):
    ours = np.array([*map(embeddings.embedder(embeddings.DEFAULT_MODEL), TEXTS)])
    difference = np.abs(ours - peer("sentence_embeddings", name=embeddings.DEFAULT_MODEL, texts=TEXTS)).max()
    print(f"The largest difference is {difference:.1e}")
    assert difference < 1e-4
