"""The table of lowerings against eager PyTorch, forward and backward. No op may be left to PyTorch."""

import torch
import torch.nn.functional as F
from compiling import assert_like_eager, fresh_compiler, launched, ran  # noqa: F401

# ruff: noqa: F811


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def test_views_copies_and_new_tensors():
    def function(x):
        y = x * 2
        y[:, 1:3] = 5
        first, rest = y.split([1, 3], -1)
        return (
            y.permute(2, 0, 1).reshape(4, 6)[1::2].t(),
            torch.cat([rest, first.expand(2, 3, 2)], 2).flip(1),
            F.pad(x, (1, -1, 0, 2), value=-0.5),
            x[0, -1].repeat(2, 2) + torch.arange(3, -1, -0.5) + torch.full((), 2),
            x.detach().transpose(0, 2).contiguous(),
        )

    assert_like_eager(function, leaf(2, 3, 4))


def test_masks_conversions_and_reductions():
    def function(x, n):
        mask = torch.ones(4, 4, dtype=torch.bool).tril() & (n[:, None] != 0)
        hidden = x.masked_fill(~mask, float("-inf"))
        return (
            hidden,
            (x * 3).long(),
            (n * 100).to(torch.uint8),
            n.cumsum(0),
            mask.all(1) | x.isnan().any(),
            *hidden.max(1),
            x.var(0) - x.clamp(-0.5, 1).pow(3).mean(),
            torch.sub(n, 2.5, alpha=2),
        )

    assert_like_eager(function, torch.randn(4, 4), torch.tensor([3, 0, -2, 7]))


def test_indices():
    def function(x, rows, columns):
        y = x.clone()
        y[rows, :, columns] = x[0, :, 0]
        return (
            x[:, rows[:, None], columns],
            y,
            F.embedding(rows, x[0], padding_idx=1),
            x.index_copy(1, rows, x[:, :2]),
        )

    assert_like_eager(function, leaf(3, 3, 4), torch.tensor([2, 1]), torch.tensor([-1, 0]))


def test_convolutions_and_pools():
    def function(x, w, bias):
        up = F.conv_transpose2d(x, w, bias, stride=2, padding=1, output_padding=1, groups=2)
        return F.max_pool2d(up, 3, 2, ceil_mode=True), F.avg_pool2d(x, 2, 1, 1, count_include_pad=False)

    assert_like_eager(function, leaf(2, 4, 3, 3), leaf(4, 2, 3, 3), leaf(4))


def test_norms_activations_and_attention_stay_whole(launched):
    def function(x, weight, mask):
        normal = weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3))
        key = F.gelu(F.layer_norm(x[:, :2], [8], weight, eps=0.1))
        return (F.scaled_dot_product_attention(normal, key, key, mask, enable_gqa=True),)

    mask = torch.ones(5, 5, dtype=torch.bool).tril(-1)  # the first query sees no key
    assert_like_eager(function, leaf(2, 4, 5, 8), leaf(8), mask)
    assert ran(launched, "rms_norm_backward", "layer_norm_backward", "attention_backward", "gelu")


def test_pieces_of_rms_norm_around_a_change_in_place_are_left_apart(launched):
    def function(x):
        variance = x.pow(2).mean(-1, keepdim=True)
        x.add_(1)
        return (x * torch.rsqrt(variance + 1e-6),)

    assert_like_eager(function, torch.randn(3, 8))
    assert not ran(launched, "rms_norm")


def test_half_precision():
    inputs = leaf(4, 8, dtype=torch.bfloat16), leaf(3, 8, dtype=torch.bfloat16)
    assert_like_eager(lambda x, w: (F.linear(x, w).softmax(-1).float(),), *inputs, tolerance=2**-6)


def test_single_numbers_take_the_tensors_type_and_index_fill_counts_from_the_end():
    def function(small, whole, half, tenth, index):
        beside_bytes = small > -1, whole == small, small.maximum(whole), torch.where(small > 3, small, whole)
        return *beside_bytes, half == tenth, half.index_fill(0, index, 2)

    small, half = torch.tensor([3, 200], dtype=torch.uint8), torch.tensor([0.1, 1]).half()
    assert_like_eager(function, small, torch.tensor(259), half, torch.tensor(0.1), torch.tensor([-1]))
