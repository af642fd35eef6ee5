"""Sketches: a residual r in 2 or 4 bits a dimension, from which q·r can be estimated without bias.

With levels L in 0 .. 2^bits − 1 and their middle m, q·r ≈ scale × q·(L − m), where scale = |r|² / r·(L − m).
After a random rotation the error is about normal, with deviation NOISE × scale × |q|. This is the estimator of
RaBitQ (Gao and Long, 2024) on a uniform grid.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lshknn.vectors import Floats

Bits = Literal[2, 4]
NOISE = 0.35
STEP = {2: 0.996, 4: 0.335}  # the uniform grids that best fit a standard normal variable


class Sketches(NamedTuple):
    """Those of ivf.py have other codes and scales, as it says."""

    codes: NDArray[np.uint32]  # (n, width × bits / 32), as `pack` lays them out
    scales: Floats
    norms: Floats  # |r|²
    tails: Floats  # the length of what the projection dropped


def bfloat16(values: Floats) -> NDArray[np.uint32]:
    """Round to the upper half of each float32."""
    return (values.view(np.uint32) + 0x8000) & np.uint32(0xFFFF0000)


def pack(levels: NDArray[np.uint8], bits: int) -> NDArray[np.uint32]:
    """Bit field f of byte b of word w holds dimension 4 × (w × fields + f) + b.

    Masking one field of a word thus leaves four consecutive dimensions, one a byte, ready to multiply.
    """
    fields = 8 // bits
    quads = levels.view("<u4").reshape(len(levels), levels.shape[1] // (4 * fields), fields)
    words = quads[:, :, 0].copy()
    for field in range(1, fields):
        words |= quads[:, :, field] << (bits * field)
    return words


def sketch(residuals: Floats, tails: Floats, bits: Bits) -> Sketches:
    top = (1 << bits) - 1
    norms = np.einsum("ij,ij->i", residuals, residuals)
    steps = np.maximum(np.sqrt(norms / residuals.shape[1]) * STEP[bits], 1e-18)
    levels = residuals / steps[:, None]
    levels += top / 2
    np.clip(np.rint(levels, out=levels), 0, top, out=levels)
    codes = pack(levels.astype(np.uint8), bits)
    levels -= top / 2
    scales = norms / np.maximum(np.einsum("ij,ij->i", levels, residuals), 1e-18)
    return Sketches(codes, scales, norms, tails)
