"""Every case, and the kernels that only some shapes have."""

from gputensor.checks import table
from gputensor.checks.cases import spectra

CASES = [*table.load(with_scipy=False), *table.load(with_scipy=True)]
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
    "check_pivots",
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
