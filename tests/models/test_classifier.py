"""The fast paths give the logits, states and gradients that plain transformers gives for each row alone."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.tiny_models import CONFIGS, DECODERS, PACKABLE
from support.training import open_model
from torch.utils.flop_counter import FlopCounterMode

from shortcut_probe.hub import download_model
from shortcut_probe.models.fast.batching import pack, similar_lengths, within_budget
from shortcut_probe.models.fast.classifier import MAX_PADDING
from shortcut_probe.models.hardware import Hardware, detect_hardware

TEXTS = [
    "a",
    "A much longer text, well past the window.",
    "so-so",
    "Ends in the pad token<end>",
    "ok ok ok",
] * 3
SINGLES = [(text, None) for text in TEXTS]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))


def one_at_a_time(model, examples):
    """The oracle: transformers' own forward pass on each example, with no padding and no mask of ours."""
    logits = []
    states = []
    for example in examples:
        types = {} if example.types is None else {"token_type_ids": torch.tensor(example.types)[None]}
        output = model(torch.tensor(example.ids)[None], output_hidden_states=True, **types)
        logits.append(output.logits[0])
        states.append(torch.stack([layer[0].mean(0) for layer in output.hidden_states]))
    return torch.stack(logits), torch.stack(states)


def gradients(model, logits, states):
    """Return the gradient, as one vector, of an arbitrary loss that uses every logit and the last states."""
    loss = (logits * torch.linspace(-1, 1, logits.numel()).view_as(logits)).sum() + states[:, -1, 0].sum()
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize("architecture", PACKABLE)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("packs", [True, False])
@pytest.mark.parametrize("rows", [SINGLES, PAIRS], ids=["single", "pairs"])
def test_batches_give_the_logits_states_and_gradients_of_lone_rows(
    tiny_model, architecture, attention, packs, rows
):
    classifier, tokenize = open_model(tiny_model(architecture), labels="abc")
    assert classifier.packs
    classifier.packs = packs
    classifier.model.set_attn_implementation(attention)
    ours = classifier(tokenize(rows), "all")
    theirs = one_at_a_time(classifier.model, tokenize(rows))
    torch.testing.assert_close(tuple(ours), theirs, atol=1e-4, rtol=1e-4)
    model = classifier.model
    torch.testing.assert_close(gradients(model, *ours), gradients(model, *theirs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", PACKABLE)
@pytest.mark.parametrize("packs", [True, False])
def test_skipping_unread_tokens_saves_work_and_changes_no_logit_or_gradient(tiny_model, architecture, packs):
    classifier, tokenize = open_model(tiny_model(architecture), labels="abc")
    classifier.packs = packs
    model = classifier.model
    examples = tokenize(PAIRS)
    ours = classifier(examples).logits
    theirs, _ = one_at_a_time(model, examples)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    no_states = torch.zeros(1, 1, 1)
    expected = gradients(model, theirs, no_states)
    torch.testing.assert_close(gradients(model, ours, no_states), expected, atol=1e-4, rtol=1e-4)

    def flops(layers):
        with FlopCounterMode(display=False) as counter:
            classifier(examples, layers)
        return counter.get_total_flops()

    assert flops("none") < 0.85 * flops("last")


def test_the_check_catches_a_part_that_mixes_tokens(tiny_model, monkeypatch):
    """Every token attends to the keys, so they cannot be skipped."""
    monkeypatch.setattr("shortcut_probe.models.fast.hooks.TOKENWISE_PARTS", [["attention.k_lin"]])
    classifier, _ = open_model(tiny_model("distilbert"))
    assert classifier.packs
    assert not classifier.skippable


@pytest.mark.parametrize("architecture", PACKABLE)
def test_a_rows_states_do_not_depend_on_its_batch(tiny_model, architecture):
    classifier, tokenize = open_model(tiny_model(architecture))
    alone = classifier.predict(tokenize(SINGLES[:1]), "all")
    among = classifier.predict(tokenize(SINGLES * 30), "all")  # more than one forward pass
    for lone, batch in zip(alone, among, strict=True):
        np.testing.assert_allclose(batch[::5], np.repeat(lone, 90, axis=0), atol=1e-5)


@pytest.mark.parametrize(("architecture", "token"), [("llama", -1), ("bert", 0)])
def test_head_pooling_takes_the_token_that_the_head_reads(tiny_model, architecture, token):
    classifier, tokenize = open_model(tiny_model(architecture))
    examples = tokenize(SINGLES[:3])
    for example, state in zip(examples, classifier(examples, "last", "head").states, strict=True):
        expected = classifier.model.base_model(torch.tensor(example.ids)[None]).last_hidden_state[0, token]
        torch.testing.assert_close(state[0], expected, atol=1e-5, rtol=0)


def test_an_architecture_that_cannot_be_packed_says_so_and_is_padded(tiny_model, caplog):
    assert set(CONFIGS) - set(PACKABLE) == {"convbert"}
    classifier, tokenize = open_model(tiny_model("convbert"))
    assert not classifier.packs
    assert "ConvBertForSequenceClassification cannot be packed" in caplog.text
    examples = tokenize([("one", None), ("a longer one", None), ("two", None)])
    expected = one_at_a_time(classifier.model, examples)
    torch.testing.assert_close(tuple(classifier(examples, "all")), expected, atol=1e-4, rtol=0)


def test_the_check_catches_a_dropped_sliding_window(tiny_model, monkeypatch):
    monkeypatch.setattr("shortcut_probe.models.fast.batching.sliding_window", lambda model: None)
    assert not open_model(tiny_model("gemma3"))[0].packs


@pytest.mark.parametrize("architecture", DECODERS)
def test_bf16_arithmetic_keeps_fp32_weights_and_outputs(tiny_model, architecture):
    exact, tokenize = open_model(tiny_model(architecture))
    rough, _ = open_model(tiny_model(architecture), Hardware(torch.device("cpu"), torch.bfloat16))
    assert {weight.dtype for weight in rough.parameters()} == {torch.float32}
    examples = tokenize(SINGLES)
    for fp32, bf16 in zip(exact.predict(examples, "all"), rough.predict(examples, "all"), strict=True):
        assert bf16.dtype == np.float32
        assert 0 < np.abs(fp32 - bf16).max() < 0.1 * np.abs(fp32).max()


@pytest.mark.parametrize(
    ("native", "asked", "dtype"),
    [(True, "auto", torch.bfloat16), (False, "auto", torch.float32), (True, "fp32", torch.float32)],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bf16_only_where_the_hardware_has_it(monkeypatch, device, native, asked, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation: native or including_emulation
    )
    # With a GPU, the CPU is given the opposite ability, which must not count.
    flags = "avx2 avx512_bf16" if native == (device == "cpu") else "avx2"
    monkeypatch.setattr("shortcut_probe.models.hardware.cpu_info", lambda: flags)
    assert detect_hardware(asked) == Hardware(torch.device("cuda:0" if device == "cuda" else device), dtype)


LENGTHS = st.lists(st.integers(1, 128), min_size=1, max_size=80)


@given(LENGTHS, st.sampled_from([128, 512, 10**9]))
def test_packing_places_each_example_once_within_the_width(lengths, max_width):
    rows = pack(lengths, max_width)
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    assert all(0 < sum(lengths[index] for index in row) <= max_width for row in rows)


def test_packing_fills_the_rectangle():
    sizes = np.random.default_rng(0).geometric(1 / 14, 64).tolist()
    rows = pack(sizes, 1024)
    assert sum(sizes) > 0.97 * len(rows) * max(sum(sizes[index] for index in row) for row in rows)


@given(LENGTHS)
def test_other_groupings_lose_no_example(lengths):
    groups = similar_lengths(lengths, MAX_PADDING)
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    parts = [lengths[part] for part in within_budget(lengths, 100)]
    assert [size for part in parts for size in part] == lengths
    assert all(sum(part) <= 100 or len(part) == 1 for part in parts)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_real_decoders_pack_to_the_results_of_transformers_own_loading(name):
    from transformers import AutoModelForSequenceClassification

    folder = download_model(name, "main")
    classifier, tokenize = open_model(folder)
    stock = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    stock.score = classifier.model.score
    examples = tokenize(SINGLES[:3])
    assert classifier.packs
    with torch.no_grad():
        torch.testing.assert_close(
            tuple(classifier(examples, "all")), one_at_a_time(stock, examples), atol=2e-3, rtol=1e-3
        )
