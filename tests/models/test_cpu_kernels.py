"""Our CPU kernels for dropout, attention and linear layers compute what torch's own do."""

import pytest
import torch
from scipy import stats
from torch.nn import functional

from shortcut_probe.models.fast import cpu_kernels
from shortcut_probe.models.fast.cpu_kernels import CpuKernels, OneDnnLinear


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    ones = torch.ones(301, 333, requires_grad=True)
    with CpuKernels():
        first = torch.nn.Dropout(probability)(ones)
        second = torch.nn.Dropout(probability)(ones)
    dropped = first == 0
    for hits, share in (
        (dropped, probability),
        (dropped & (second == 0), probability**2),  # in both calls
        (dropped[:, 0:-1:2] & dropped[:, 1::2], probability**2),  # neighbours, which share a random number
    ):
        assert stats.binomtest(int(hits.sum()), hits.numel(), share).pvalue > 1e-3
    assert first.max().item() == pytest.approx(1 / (1 - probability), rel=1e-4)
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)


def test_dropout_is_off_in_evaluation():
    with CpuKernels():
        assert torch.nn.Dropout(0.5).eval()(torch.ones(99)).all()


@pytest.mark.parametrize("scale", [None, 0.7])
def test_attention_is_torchs_with_dropout_on_its_weights(monkeypatch, scale):
    """Dropout is replaced by a plain scaling, so that the result can be compared exactly."""
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 4, 9, 8)
    mask = torch.zeros(9, 9).masked_fill(torch.ones(9, 9).triu(1).bool(), torch.finfo().min)
    monkeypatch.setattr(cpu_kernels, "_dropout", lambda weights, probability: weights * probability)
    with CpuKernels():
        ours = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, dropout_p=0.25, scale=scale
        )
    torch.testing.assert_close(
        ours, functional.scaled_dot_product_attention(query, key, value, mask, scale=scale) / 4
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("has_bias", [True, False])
def test_the_onednn_product_is_torchs(has_bias):
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 512, has_bias)
    inputs = torch.randn(40, 8, 256).transpose(0, 1)  # large enough for oneDNN, and not contiguous
    with torch.no_grad():
        expected = layer(inputs)
        with OneDnnLinear():
            torch.testing.assert_close(layer(inputs), expected, atol=1e-5, rtol=0)


def test_a_product_in_bf16_is_left_to_torch():
    layer = torch.nn.Linear(256, 512)
    inputs = torch.ones(320, 256)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        expected = layer(inputs)
        with OneDnnLinear():
            assert torch.equal(layer(inputs), expected)
