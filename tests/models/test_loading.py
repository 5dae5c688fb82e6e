"""A checkpoint is loaded with the right head and pad token, and a damaged one is refused."""

import shutil
from unittest.mock import Mock

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from support.tiny_models import DECODERS, PACKABLE, save_tiny_model
from support.training import open_model, weights_of

from shortcut_probe.errors import UserError
from shortcut_probe.models import loading
from shortcut_probe.models.loading import keep_last_model, load_finetuned, load_pretrained, load_tokenizer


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


@pytest.fixture
def reads(monkeypatch):
    """Return a mock that counts the reads of a checkpoint. `keep_last_model` is undone after the test."""
    monkeypatch.setattr(loading, "_last_model", None)
    counter = Mock(wraps=loading._load_without_hub_code)
    monkeypatch.setattr(loading, "_load_without_hub_code", counter)
    return counter


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_a_kept_model_is_read_once_and_equals_a_fresh_one(tiny_model, reads, architecture):
    def loaded(labels, seed):
        model = load_pretrained(tiny_model(architecture), labels, 1, seed)
        logits = model(torch.tensor([[5, 6, 7]])).logits
        alignments = [weight.data_ptr() % 64 for weight in model.parameters()]  # they decide the last bits
        facts = (weights_of(model).tolist(), alignments, logits.tolist(), model.config.to_dict())
        for weight in model.parameters():  # as training would
            weight.data += 1
        return facts

    requests = [("ab", 0), ("ab", 1), ("yx", 0), ("abc", 0)]
    fresh = [loaded(*request) for request in requests]
    reads.reset_mock()
    keep_last_model()
    assert [loaded(*request) for request in requests] == fresh
    assert reads.call_count == 2  # only a head of another size needs a new model


def test_a_kept_model_is_not_served_once_its_folder_has_changed(checkpoint, tiny_model, reads):
    expected = weights_of(load_pretrained(tiny_model("gpt2", seed=1), "ab", 0, seed=0))
    keep_last_model()
    assert not torch.equal(weights_of(load_pretrained(checkpoint, "ab", 0, seed=0)), expected)
    save_tiny_model(checkpoint, "gpt2", seed=1)
    assert torch.equal(weights_of(load_pretrained(checkpoint, "ab", 0, seed=0)), expected)
