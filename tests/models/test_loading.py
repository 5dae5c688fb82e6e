"""A checkpoint is loaded with the right head and pad token, and a damaged one is refused."""

import shutil

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from support.tiny_models import DECODERS, PACKABLE
from support.training import open_model, weights_of

from shortcut_probe.errors import UserError
from shortcut_probe.models.loading import load_finetuned, load_pretrained, load_tokenizer


@pytest.fixture
def checkpoint(tiny_model, tmp_path):
    """Return the folder of a copy of the tiny GPT-2, which a test may change."""
    return shutil.copytree(tiny_model("gpt2"), tmp_path / "model")


@pytest.mark.parametrize("architecture", DECODERS)
def test_decoders_get_a_pad_token_on_the_right(tiny_model, architecture):
    assert tf.AutoTokenizer.from_pretrained(tiny_model(architecture)).pad_token is None
    tokenizer = load_tokenizer(tiny_model(architecture))
    assert tokenizer(["a", "abc"], padding=True)["input_ids"][0][-2:] == [tokenizer.eos_token_id] * 2


@pytest.mark.parametrize("architecture", PACKABLE)
def test_the_seed_alone_decides_the_new_head(tiny_model, architecture):
    first, again, other = (
        weights_of(load_pretrained(tiny_model(architecture), "ab", 1, seed)) for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert 0 < (first != other).float().mean() < 0.05


def test_a_fine_tuned_checkpoint_gets_a_new_head_of_the_right_size(checkpoint):
    load_pretrained(checkpoint, "abc", 0, seed=0).save_pretrained(checkpoint)
    assert load_finetuned(checkpoint).config.id2label == {0: "a", 1: "b", 2: "c"}
    assert load_pretrained(checkpoint, "xy", 0, seed=0).score.out_features == 2


@pytest.mark.parametrize("damage", ["missing", "misshapen"])
def test_a_backbone_weight_is_never_left_random(checkpoint, damage):
    weights = load_file(checkpoint / "model.safetensors")
    name = "transformer.h.1.mlp.c_fc.weight"
    if damage == "misshapen":
        weights[name] = weights[name][:3]
    else:
        del weights[name]
    save_file(weights, checkpoint / "model.safetensors")
    with pytest.raises(UserError, match=f"lacks 1 of the model's weights, such as {name}"):
        load_pretrained(checkpoint, "ab", 0, seed=0)


def test_a_checkpoint_without_a_head_is_not_fine_tuned(checkpoint):
    with pytest.raises(UserError, match="has no classifier head"):
        load_finetuned(checkpoint)


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("model.safetensors", b"cut short", "cannot be loaded as a sequence classifier"),
        ("model.safetensors", None, "cannot be loaded as a sequence classifier"),
        ("tokenizer*", None, "tokenizer"),
    ],
)
def test_a_broken_folder_is_explained(checkpoint, pattern, content, message):
    for path in checkpoint.glob(pattern):
        if content:
            path.write_bytes(content)
        else:
            path.unlink()
    with pytest.raises(UserError, match=message):
        open_model(checkpoint)


def test_an_encoder_decoder_is_refused(tmp_path):
    config = tf.T5Config(vocab_size=9, d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=1)
    tf.T5Model(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="is an encoder-decoder"):
        load_pretrained(tmp_path, "ab", 0, seed=0)


def test_a_decoder_reads_a_pair_through_the_template(tiny_model):
    _, tokenize = open_model(tiny_model("llama"), max_length=24)
    rows = [("{a} b", "c"), ("p" * 50, "the claim"), ("short", "h" * 50)]
    texts = [tokenize.tokenizer.decode(tokens.ids) for tokens in tokenize(rows)]
    assert texts == ["<start>{a} b\nc", f"<start>{'p' * 13}\nthe claim", f"<start>short\n{'h' * 17}"]
