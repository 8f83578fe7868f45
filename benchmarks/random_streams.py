"""Times large draws from NumPy's generators beside NumPy's own, and checks that bits and states agree."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import gputensor as gt

# Each is given `n`. `rng` is a Generator on PCG64, and `legacy` a RandomState.
DRAWS = (
    "rng.random(n)",
    "rng.random(n, 'f4')",
    "rng.uniform(-1, 2, n)",
    "rng.integers(0, 1000, n)",
    "rng.integers(0, 200, n, 'u1')",
    "rng.standard_normal(n, 'f4')",
    "rng.normal(1, 2, n)",
    "rng.exponential(2, n)",
    "legacy.rand(n)",
    "legacy.uniform(-1, 2, n)",
    "legacy.randint(0, 1000, n)",
)


def _timed(draw: str, module: Any, n: int) -> tuple[float, Any, str]:
    """Milliseconds for a draw from fresh generators, its values, and what each generator draws next."""
    rng, legacy = module.random.default_rng(0), module.random.RandomState(0)
    code = compile(draw, "<draw>", "eval")
    started = time.perf_counter()
    values = eval(code, {"rng": rng, "legacy": legacy, "n": n})
    gt.synchronize()
    return (time.perf_counter() - started) * 1e3, values, (rng.bytes(12) + legacy.bytes(12)).hex()


def measure(draw: str, n: int, repeats: int) -> dict[str, float]:
    """Our first and best times, NumPy's best, and how long our kernels take."""
    ours = [_timed(draw, gt, n)[0] for _ in range(6)]
    theirs = [_timed(draw, np, n)[0] for _ in range(repeats - 1)]
    last, want, next_wanted = _timed(draw, np, n)
    with gt.profile() as profile:
        _, got, next_got = _timed(draw, gt, n)
    bits = f"u{want.itemsize}"
    if not np.array_equal(got.download().view(bits), want.view(bits)) or next_got != next_wanted:
        raise SystemExit(f"{draw} differs from NumPy's")
    kernels = profile._device_seconds() * 1e3
    return {"first": ours[0], "ours": min(ours), "kernels": kernels, "numpy": min([*theirs, last])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, default=26, help="draw 2**BITS values (default: 26)")
    parser.add_argument("--repeats", type=int, default=1, help="how often to time NumPy (default: 1)")
    parser.add_argument("--json", type=Path, help="write the measurements here")
    options = parser.parse_args()
    print(f"2**{options.bits} values on {gt.default_device().name}, in ms")
    print(f"{'':<30} {'first':>8} {'best':>8} {'kernels':>8} {'NumPy':>8}")
    record = {}
    for draw in DRAWS:
        record[draw] = row = measure(draw, 1 << options.bits, options.repeats)
        times = " ".join(f"{row[column]:8.2f}" for column in ("first", "ours", "kernels", "numpy"))
        print(f"{draw:<30} {times} {row['numpy'] / row['ours']:7.1f}x", flush=True)
    if options.json:
        options.json.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
