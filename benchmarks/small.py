"""Times everyday statements on 16 elements beside NumPy, with default settings, and checks their results."""

import argparse
import json
import re
import statistics
import timeit
from pathlib import Path
from typing import Any

import numpy as np

import gputensor as gt

# `a` and `b` are vectors of 16 floats, `m` is 4 by 4, `i` has 16 indices, `k` is a mask, and `s` a scalar.
STATEMENTS = {
    "Indexing, slicing and operators": """
        a[3]; m[1, 2]; m[1]; a[2:9]; m[:, 1]; m[1:, :-1]; a[::-1]; a[:, None]; a[i]; a[k]; m.T
        c[3] = 1.5; c[3] = s; n[1, 2] = 1.5; c[2:9] = 0; c[:8] = b[8:]; n[1] = m[2]; c[i] = b; c[k] = 0
        a + b; a - b; a * 2; 2.5 * a; a / b; a * s; -a; abs(a); a ** 2; a ** 1.5; a > b; a == 0; k & k; ~k
        i + 1; i % 3; i // 2; a + i; m + m[0]; m * m.T; a @ b; m @ m; c += b; c *= 1.0; c[3] += 1
    """,
    "Functions and methods": """
        np.array(numbers); np.array(a); np.asarray(a); np.zeros(16); np.ones(16); np.empty(16); np.arange(16)
        np.full(16, 2.0); np.linspace(0, 1, 16); np.eye(4); np.zeros_like(a); np.ones_like(a); np.copy(a)
        np.sqrt(a); np.exp(a); np.log(a); np.sin(a); np.abs(a); np.maximum(a, b); np.isnan(a); np.round(a)
        np.where(k, a, b); np.clip(a, 0.2, 0.8); np.sum(a); np.mean(a); np.max(a); np.min(a); np.std(a)
        np.any(k); np.all(k); np.argmax(a); np.cumsum(a); np.diff(a); np.sort(a); np.argsort(a); np.unique(i)
        np.dot(a, b); np.outer(a, b); np.linalg.norm(a); np.concatenate([a, b]); np.stack([a, b])
        np.vstack([a, b]); np.append(a, b); np.roll(a, 1); np.nonzero(k); np.allclose(a, b)
        a.sum(); m.sum(axis=0); a.mean(); a.max(); a.argmin(); k.any(); a.copy(); a.astype(np.float32)
        a.reshape(4, 4); m.ravel(); m.flatten(); m.dot(m); a.tolist(); c.fill(0)
    """,
}


def _names(module: Any) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform(0.1, 1, (3, 16))
    values = {"a": a, "b": b, "c": c, "m": a.reshape(4, 4), "n": b.reshape(4, 4), "k": a > 0.5}
    names = {name: module.array(each) for name, each in (values | {"i": rng.permutation(16)}).items()}
    return names | {"np": module, "s": names["a"][0], "numbers": a.tolist()}


def _check(statement: str) -> None:
    outcomes = []
    for names in (_names(gt), _names(np)):
        is_assignment = re.search(r" [+*]?= ", statement)
        exec(statement if is_assignment else f"result = {statement}", names)
        outcomes.append([names["c"], names["n"], None if "empty" in statement else names.get("result")])
    for got, want in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(want), statement, strict=True)


def nanoseconds(statement: str) -> list[float]:
    """Our time and NumPy's: the best of many short batches, taken in turn."""
    _check(statement)
    setup = "; ".join(f"{name} = given[{name!r}]" for name in _names(np))
    timers = [timeit.Timer(statement, setup, globals={"given": _names(module)}) for module in (gt, np)]
    batches = [[timer.timeit(100) for timer in timers] for _ in range(60)]
    return [min(times) * 1e7 for times in zip(*batches, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write the measurements here")
    options = parser.parse_args()
    record = {}
    for group, text in STATEMENTS.items():
        record[group] = rows = {each: nanoseconds(each) for each in re.split(r"; |\n +", text.strip())}
        ratios = {each: theirs / ours for each, (ours, theirs) in rows.items()}
        for each in sorted(ratios, key=ratios.__getitem__):
            print(f"{each:<26} {ratios[each]:5.2f}x {rows[each][0]:7,.0f} ns")
        print(f"{group}: {len(rows)}, geometric mean {statistics.geometric_mean(ratios.values()):.2f}x\n")
    if options.json:
        options.json.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
