"""The two measures that are reported beside CDRE, checked against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortcut_probe.probes.entanglement import head_sensitivity, linear_cka

CONCEPT = np.arange(24) % 2
CUE = np.arange(24) // 2 % 2


@given(st.integers(1, 60), st.integers(0, 999))
def test_cka_is_the_normalised_hsic_of_two_linear_kernels(width, seed):
    states = np.random.default_rng(seed).normal(3, 1, (24, width)) + CUE[:, None]
    centring = np.eye(24) - 1 / 24
    k, m = (centring @ gram @ centring for gram in (states @ states.T, np.outer(CUE, CUE)))
    assert linear_cka(states, CUE) == pytest.approx(
        np.trace(k @ m) / np.sqrt(np.trace(k @ k) * np.trace(m @ m))
    )


@given(st.floats(0, 5), st.floats(0.1, 5), st.floats(-3, 3))
def test_sensitivity_is_the_cues_share_of_the_heads_response(on_cue, on_label, shared):
    margin = np.column_stack([CUE, CONCEPT]) @ [on_cue, on_label]
    logits = np.column_stack([0 * margin, margin]) + shared * CUE[:, None]
    assert head_sensitivity(logits, CONCEPT, CUE) == pytest.approx(on_cue / (on_cue + on_label), abs=1e-9)


def test_constant_states_give_zero():
    assert linear_cka(np.ones((24, 3)), CUE) == head_sensitivity(np.ones((24, 2)), CONCEPT, CUE) == 0
