"""This module defines each kernel in plain torch, as the reference that the fast ones must match."""

import torch
import torch.nn.functional as F
from torch import Tensor

from polyhead.data_pipeline.batch import IGNORE, Layout

NORM_EPSILON = 1e-5


def pad(x: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Return packed [tokens, ...] padded to [sequences, longest, ...], and a mask that is true at real tokens."""
    places = torch.arange(layout.longest, device=x.device)
    index = layout.offsets[:-1, None] + places
    return x[index.clamp(max=len(x) - 1)], index < layout.offsets[1:, None]


def attend(q: Tensor, k: Tensor, v: Tensor, rows: Layout, cols: Layout, *, causal: bool, dropout: float) -> Tensor:
    """Compute scaled dot-product attention within each packed sequence. Tensors are [tokens, heads, width].

    `rows` lays out the queries, and `cols` the keys and values. With `causal` they are the same layout.
    """
    (q, _), (k, real), (v, _) = pad(q, rows), pad(k, cols), pad(v, cols)
    mask = real[:, None, None, :]
    if causal:
        mask = mask.expand(-1, -1, rows.longest, -1).tril()
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    out = F.scaled_dot_product_attention(q, k, v, mask, dropout).transpose(1, 2)
    return out[torch.repeat_interleave(rows.offsets.diff(), output_size=len(rows.positions)), rows.positions]


def dropout_add(branch: Tensor, residual: Tensor | None, p: float) -> Tensor:
    dropped = F.dropout(branch, p)
    return dropped if residual is None else residual + dropped


def norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = NORM_EPSILON) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, epsilon)


def rotary_angles(positions: Tensor, width: int, base: float, dtype: torch.dtype) -> Tensor:
    """Return the angle of each pair of columns at each position, as [positions, width / 2]."""
    return positions[:, None] * torch.logspace(0, 2 / width - 1, width // 2, base, dtype=dtype, device=positions.device)


def rotate(x: Tensor, positions: Tensor, base: float) -> Tensor:
    """Rotate each adjacent pair of columns of [tokens, heads, width] by its position's angle."""
    exact = torch.promote_types(x.dtype, torch.float32)  # bf16 cannot tell 256 from 257
    angles = rotary_angles(positions, x.shape[2], base, exact)[:, None]
    pairs = torch.view_as_complex(x.to(exact, copy=True, memory_format=torch.contiguous_format).unflatten(2, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(angles.cos(), angles.sin())).flatten(2).to(x.dtype)


def dropout_add_norm(
    branch: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, p: float, epsilon: float = NORM_EPSILON
) -> Tensor:
    return F.layer_norm(residual + F.dropout(branch, p), weight.shape, weight, bias, epsilon)


def feed_forward(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, p: float) -> Tensor:
    return F.linear(F.dropout(F.relu(F.linear(x, w1, b1)), p), w2, b2)


def products(a: Tensor, b: Tensor, plus: Tensor | None = None, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """Multiply two batches of matrices. With `plus`, return `alpha` times that and `beta` times `plus`."""
    return a @ b if plus is None else torch.baddbmm(plus, a, b, alpha=alpha, beta=beta)


def smoothed_loss(
    x: Tensor, weight: Tensor, labels: Tensor, smoothing: float, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Project `x` to logits, and return their cross-entropy with and without label smoothing.

    Both are sums over the tokens, and only the first has a gradient.
    """
    logits = F.linear(x, weight, bias).to(torch.promote_types(x.dtype, torch.float32))
    return (
        F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="sum", label_smoothing=smoothing),
        F.cross_entropy(logits.detach(), labels, ignore_index=IGNORE, reduction="sum"),
    )
