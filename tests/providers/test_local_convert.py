"""The GGUF file that the converter makes holds the original weights."""

import gguf
import numpy as np
import pytest

from tests.providers.tiny_model import tiny_weights


@pytest.fixture(scope="module")
def converted(tiny_gguf):
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(tiny_gguf).tensors}


def test_weights_survive_to_within_the_precision_of_eight_bits(converted):
    original = tiny_weights()["model.layers.0.self_attn.v_proj.weight"]
    np.testing.assert_allclose(converted["blk.0.attn_v.weight"], original, atol=0.04)
    assert len(converted) == len(tiny_weights())


@pytest.mark.parametrize("kind", ["q", "k"])
def test_rows_that_rotate_together_become_neighbours_within_each_head(converted, kind):
    original = tiny_weights()[f"model.layers.0.self_attn.{kind}_proj.weight"]
    one_head = [0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15]
    order = [first + row for first in range(0, len(original), 16) for row in one_head]
    np.testing.assert_allclose(converted[f"blk.0.attn_{kind}.weight"], original[order], atol=0.04)
