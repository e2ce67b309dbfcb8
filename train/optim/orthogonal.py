"""This module orthogonalises Muon's updates by Newton-Schulz iteration.

A matrix keeps its singular vectors, and its singular values go to about 1.
"""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

# Each iteration maps a singular value s to a s + b s³ + c s⁵, the polynomial that is closest to 1 on the range that the
# previous iteration leaves (Amsel et al., 2025, "The Polar Express"). Three take [0.02, 1] to within 0.1 of 1.
_COEFFICIENTS = ((7.6418, -21.491, 15.4816), (3.1998, -2.3559, 0.4799), (2.2179, -1.573, 0.3971))
# Updates get the root mean square of AdamW's (Liu et al., 2025), so that its learning rates carry over.
_ADAM_RMS = 0.2
_BATCH_ELEMENTS = 1 << 24  # Matrices are batched up to this many elements.


def orthogonalize(matrices: list[Tensor], device: torch.device, products: Callable[..., Tensor]) -> None:
    """Orthogonalise the matrices in place, and scale them to the root mean square of AdamW's updates.

    Matrices of the same shape are processed in batches, on `device`. `products` is the kernel of that name.
    """
    alike = defaultdict(list)
    for matrix in matrices:
        alike[matrix.shape, matrix.device].append(matrix)
    # A CPU has no fast matrix products in 16 bits.
    half = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    for (shape, home), group in alike.items():
        most = max(1, _BATCH_ELEMENTS // shape.numel())
        for start in range(0, len(group), most):
            batch = group[start : start + most]
            dtype = torch.bfloat16 if half else batch[0].dtype
            result = _newton_schulz(torch.stack(batch).to(device), dtype, products)
            torch._foreach_copy_(batch, result.to(home, batch[0].dtype).mul_(_ADAM_RMS * max(shape) ** 0.5).unbind())


def _newton_schulz(x: Tensor, dtype: torch.dtype, products: Callable[..., Tensor]) -> Tensor:
    tall = x.shape[1] > x.shape[2]
    x = x.div_(_norms(x)).to(dtype)
    for iteration, (a, b, c) in enumerate(_COEFFICIENTS):
        gram = products(x.mT, x) if tall else products(x, x.mT)
        if iteration == 0:
            # The Gram matrix's norm gives a tighter upper bound on the largest singular value than the matrix's own.
            bound = _norms(gram)
            gram, x = gram.div_(bound), x.mul_(bound.rsqrt())
        factor = products(gram, gram, gram, beta=b, alpha=c)
        x = products(x, factor, x, beta=a) if tall else products(factor, x, x, beta=a)
    return x


def _norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
