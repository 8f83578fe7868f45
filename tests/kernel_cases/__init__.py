"""Small, awkward calls that launch every kernel, with each define that moves a barrier or an index.

A case names what it must launch in each shape of `watched.py`, as "[file:]name [DEFINE=value ...]", with
commas between kernels. A new program costs about a second on PoCL, so each case has a define of its own.
"""

from kernel_cases import (  # noqa: F401
    algebra,
    blocked,
    filters,
    folds,
    geometry,
    moves,
    products,
    signals,
    sparse,
    spectra,
    streams,
)
from kernel_cases.table import CASES  # noqa: F401

CPU_ONLY = [
    "add_tables",
    "fft_lanes",
    "join_bands",
    "join_seams",
    "matmul_blocked",
    "matmul_streamed",
    "paint_bands",
    "permute_blocks",
    "scatter_in_order",
    "sliding_rank",
    "sort_decode",
    "sort_encode",
    "sparse_rows",
]
GPU_ONLY = [
    "add_limbs",
    "assign_rows",
    "cholesky_leaf",
    "claim_rows",
    "copy_band",
    "determinant",
    "exchange_rows",
    "fft_tiles",
    "find_scales",
    "fold_atomic",
    "fold_sorted",
    "householder_leaf",
    "join_words",
    "lu_leaf",
    "matmul_mirror",
    "matmul_tiled",
    "paint_words",
    "permute_tiles",
    "round_sums",
    "scan_tile_totals",
    "scan_tiles",
    "search_envelopes",
    "settle_words",
    "start_words",
    "sparse_carries",
    "sparse_cuts",
    "sparse_stream",
    "sparse_teams",
    "substitute",
    "tridiagonal",
]
GPU_ONLY += spectra.KERNELS
NVIDIA_ONLY = ["matmul_clear_flag", "matmul_doubles", "matmul_planes", "matmul_tensor", "scan_reset"]
