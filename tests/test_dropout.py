"""Dropout and its generator."""

import numpy as np
import pytest
from autograd import noise, ones
from using import assert_same

import kgen
from kgen.ops.philox import philox_reference


@pytest.mark.parametrize(
    ("word", "expected"),
    [(0, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"), (2**32 - 1, "408f276d 41c83b0e a20bc7c6 6d5451fd")],
)
def test_the_generator_gives_the_published_philox_words(word, expected):
    assert " ".join(f"{int(x):08x}" for x in philox_reference([word] * 4, [word] * 2)) == expected


def test_masks_have_the_right_rate_and_are_independent():
    x = ones(200, 501)
    draws = [(1, 0), (1, 1), (2, 0), (1 + 2**32, 0), (1, 2**32)]
    results = [kgen.dropout(x, 0.25, seed=seed, offset=offset) for seed, offset in draws]
    assert_same(np.unique(results), np.array([0, 1 / 0.75], "f"))
    masks = np.array([*results, np.roll(results[0], 50, 0), np.roll(results[0], 1, 1)]).reshape(-1, x.size) > 0
    five_sigma = 5 / x.size**0.5
    np.testing.assert_allclose(masks.mean(1), 0.75, atol=five_sigma / 2)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(len(masks)), atol=five_sigma)


def test_one_mask_serves_every_layout_type_config_and_device_and_the_gradient(device):
    x = ones(3, 11, 5, 6)
    wanted = kgen.dropout(x, seed=7, offset=3)
    for layout, dtype, config in [("nhwc", "f2", None), ("nChw8c", "f", "width=2")]:
        dy = kgen.asarray(x.astype(dtype), layout, device)
        assert_same(kgen.dropout_backward(dy, seed=7, offset=3, config=config, out=dy), wanted)


def test_the_ends_of_p_and_special_values_are_as_in_pytorch():
    x = np.array([np.nan, np.inf, *noise(30)], "f")
    assert_same(kgen.dropout(x, 0, seed=0), x)
    assert_same(kgen.dropout(x, 1, seed=0), [np.nan, np.nan, *[0] * 30])
    assert kgen.dropout(ones(0, 3), seed=0).shape == (0, 3)


@pytest.mark.parametrize("bad", [{"p": 1.5}, {"p": np.nan}, {"seed": -1}, {"seed": 0.5}, {"offset": 2**64}])
def test_bad_numbers_are_refused(bad):
    with pytest.raises(kgen.ArgumentError, match=f"dropout: {next(iter(bad))}="):
        kgen.dropout(ones(4), **{"seed": 0, **bad})
