"""Models that see, against what transformers made of the same tiny checkpoints and pictures."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from jaxreflect import UserError, image, images
from jaxreflect.engine import packing, seeing
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import PackShape
from jaxreflect.model import image_tokens
from jaxreflect.model.config import read_architecture
from jaxreflect.model.decoder import output_matrix
from jaxreflect.model.source import open_model
from jaxreflect.model.vision import patches
from tests.helpers import ROOT, keys_of, load

FOLDER = ROOT / "tests" / "reference" / "vision"
FAMILIES = ["idefics3", "smolvlm", "qwen2_5_vl", "qwen3_vl"]
DECODER = {"vocab_size": 8, "hidden_size": 128, "intermediate_size": 8, "num_hidden_layers": 1}
DECODER |= {"num_attention_heads": 1, "num_key_value_heads": 1}


def messages_of(chat):
    def text(part):
        return image(FOLDER / part) if part.endswith(".png") else part

    return [{"role": turn["role"], "content": "".join(map(text, turn["content"]))} for turn in chat]


def contexts_as_in(expected, tokenizer):
    """Our contexts for transformers' chats, after checking that the ids agree."""
    contexts = [tokenizer.chat(messages_of(case["chat"])) for case in expected]
    filler = tokenizer.vocabulary.token_id(image_tokens.filler(tokenizer.vision))
    assert [[filler if i < 0 else i for i in ids] for ids in contexts] == [case["ids"] for case in expected]
    return contexts


def last_logits(model, contexts, count=6):
    """Of all contexts from one pack, in which they share their beginnings."""
    sequences = {row: (context[: 1 - count], (*context[1 - count :], 0)) for row, context in enumerate(contexts)}
    size, params = sum(map(len, contexts)) // 32 * 32 + 32, model.weights["policy"]
    packed = packing.lay_out([list(sequences)], sequences, PackShape(size, 32, size, len(contexts), count), 1)
    hidden = np.asarray(model.programs.hidden_states(params, seeing.with_images(model.programs, params, packed.pack)))
    return np.stack([hidden[packed.spans[row]] @ np.asarray(output_matrix(params)).T for row in sequences])


def greedy_replies(model, contexts):
    return [list(reply.tokens) for (reply,) in model.sample("policy", contexts, 1, Sampling(12, temperature=0), (0,))]


def expected_of(family):
    return json.loads((FOLDER / family / "expected.json").read_text())


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize("family", [pytest.param(f, marks=[pytest.mark.contract] * (f == "smolvlm")) for f in FAMILIES])
def test_ids_and_logits_equal_transformers(family):
    model = load(str(FOLDER / family))
    logits = last_logits(model, contexts_as_in(expected_of(family), model.tokenizer))
    np.testing.assert_allclose(logits, np.load(FOLDER / family / "logits.npy"), rtol=0, atol=1e-4)


@pytest.mark.contract
@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_replies_equal_transformers(family):
    model, expected = load(str(FOLDER / family)), expected_of(family)
    assert greedy_replies(model, contexts_as_in(expected, model.tokenizer)) == [case["reply"] for case in expected]


def published(family, processor=None, **fields):
    return read_architecture({"model_type": family, "text_config": DECODER, **fields}, processor).vision


def test_sizes_of_the_published_models():
    sizes = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}
    smol = published("idefics3", sizes, scale_factor=4, vision_config={"image_size": 512, "patch_size": 16})
    assert patches.grid_for(smol, (64, 64)).tokens == 1088
    assert (patches.grid_for(smol, (300, 451)).tiles, patches.grid_for(smol, (300, 451)).tokens) == ((3, 4), 832)
    qwen = published("qwen2_5_vl")
    assert patches.grid_for(qwen, (300, 451)) == (((308, 448),), (0, 0), (11, 16))
    assert patches.grid_for(qwen, (70, 70)).sizes == ((56, 56),)
    windows = patches.patches_of(qwen, np.zeros((308, 448, 3))).real.reshape(-1, 64).sum(1)
    assert sorted(windows) == [48] * 4 + [64] * 8
    assert patches.grid_for(published("qwen3_vl"), (300, 451)).tokens == 126
    with pytest.raises(UserError, match="200 times as long"):
        patches.grid_for(qwen, (2, 500))


def test_a_block_lists_its_patches_by_row_and_column():
    vision = dataclasses.replace(published("idefics3", vision_config={"patch_size": 14}), patch=1)
    pixels = patches.patches_of(vision, np.arange(16).reshape(4, 4, 1).repeat(3, -1)).pixels[:, 0]
    assert pixels.reshape(4, 4).tolist() == [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13], [10, 11, 14, 15]]


def test_text_goes_on_after_an_images_longer_side():
    [key] = images.keys_in(image(Image.new("RGB", (84, 56))))
    tokens = np.array([5, 5, *[image_tokens.id_of(key)] * 6, 5])
    time, rows, columns = image_tokens.layout(published("qwen2_5_vl"), tokens).coordinates.T.tolist()
    assert (time, rows) == ([0, 1, 2, 2, 2, 2, 2, 2, 5], [0, 1, 2, 2, 2, 3, 3, 3, 5])
    assert columns == [0, 1, 2, 3, 4, 2, 3, 4, 5]


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl"])
def test_a_context_reads_back_with_its_tags_and_spelled_tokens_stay_text(family):
    tokenizer, tag = open_model(str(FOLDER / family)).tokenizer(), image(FOLDER / "wide.png")
    said = f"{tag}{tag} {image_tokens.placeholder(tokenizer.vision)} <image:{'0' * 15}>"
    context = tokenizer.chat(user(said))
    assert keys_of(context) == images.keys_in(tag)
    assert tokenizer.vocabulary.token_id(image_tokens.filler(tokenizer.vision)) not in context
    assert tokenizer.decode(context) == f"user\n{said}assistant\n"
    assert tokenizer.decode(context, special=True) == tokenizer.render(user(said))


def test_a_later_turn_and_raw_text_take_images():
    source, tag = open_model(str(FOLDER / "idefics3")), image(FOLDER / "tall.png")
    tokenizer = source.tokenizer()
    whole = tokenizer.chat([*user("Look."), {"role": "assistant", "content": "Yes."}, *user(tag)])
    assert tokenizer.next_turn(tokenizer.chat(user("Look.")), tokenizer.reply("Yes."), tag) == whole
    assert keys_of(source.tokenizer(chat=False).chat(user(tag))) == images.keys_in(tag)


def test_an_image_is_never_dropped_in_silence():
    tag, source = image(FOLDER / "small.png"), open_model("tiny-vision")
    with pytest.raises(UserError, match="takes only text"):
        open_model("tiny").tokenizer().chat(user(tag))
    with pytest.raises(UserError, match="no model can write"):
        source.tokenizer().target((1,), {"role": "assistant", "content": tag})
    blind = b"{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"
    with pytest.raises(UserError, match="shows 0 of this conversation's 1 images"):
        dataclasses.replace(source, files={**source.files, "chat_template.jinja": blind}).tokenizer().chat(user(tag))


def test_templates_for_strings_for_lists_and_in_two_files():
    tag, source = image(FOLDER / "small.png"), open_model("tiny-vision")
    chat = [*user(f"a{tag}"), {"role": "assistant", "content": tag}, *user("b")]
    strings = "{% for m in messages %}[{{ m.content }}]{% endfor %}"
    users_images = (
        "{% for m in messages %}[{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
        "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' and m.role == 'user' "
        "else part.text }}{% endfor %}{% endif %}]{% endfor %}"
    )
    for template in (strings, users_images):
        files = {**source.files, "chat_template.json": json.dumps({"chat_template": template}).encode()}
        assert dataclasses.replace(source, files=files).tokenizer().render(chat) == f"[a{tag}][{tag}][b]"


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("qwen3_vl", {"max_pixel": 9}, "Did you mean 'max_pixels'"),
        ("qwen3_vl", {"max_pixels": 9}, r"min_pixels \(144\) must not exceed"),
        ("qwen3_vl", {"max_pixels": "many"}, "must be a whole number"),
        ("idefics3", {"size": 512}, "size.longest_edge must be a whole number"),
        ("idefics3", {"do_image_splitting": "no"}, "must be true or false"),
        ("idefics3", {"max_image_size": {"longest_edge": 9}}, "a multiple of 6"),
    ],
)
def test_bad_image_options(family, options, message):
    with pytest.raises(UserError, match=message):
        open_model(str(FOLDER / family)).with_image_options(options)


def test_image_options_go_into_the_models_files(tmp_path):
    source = open_model(str(FOLDER / "idefics3"))
    changed = source.with_image_options({"do_image_splitting": False, "max_image_size": {"longest_edge": 12}})
    for name, content in changed.files.items():
        (tmp_path / name).write_bytes(content)
    assert open_model(str(tmp_path)).arch == changed.arch != source.arch
    assert sum(i < 0 for i in changed.tokenizer().chat(user(image(FOLDER / "wide.png")))) == 4
    with pytest.raises(UserError, match="takes no images"):
        open_model("tiny").with_image_options({"max_pixels": 9})


def test_qwen2_5_vl_as_it_was_published(tmp_path):
    """The decoder's fields stood beside the tower's, and its tensors had other names."""
    import safetensors.numpy

    shutil.copytree(FOLDER / "qwen2_5_vl", old := tmp_path / "old")
    config = json.loads((old / "config.json").read_text())
    text = config.pop("text_config")
    rope = {"rope_theta": text.pop("rope_parameters")["rope_theta"]}
    rope["rope_scaling"] = {"type": "mrope", "mrope_section": [2, 2, 2]}
    (old / "config.json").write_text(json.dumps(text | rope | config))
    for renamed in ({"model.language_model.": "model.", "model.visual.": "visual."}, {"visual.": "model.visual."}):
        tensors = safetensors.numpy.load_file(old / "model.safetensors")
        for before, after in renamed.items():
            tensors = {name.replace(before, after): tensor for name, tensor in tensors.items()}
        safetensors.numpy.save_file(tensors, old / "model.safetensors")
        ours, theirs = load(str(old)), load(str(FOLDER / "qwen2_5_vl"))
        assert ours.programs.arch == theirs.programs.arch
        assert jax.tree.all(jax.tree.map(np.array_equal, ours.weights, theirs.weights))
