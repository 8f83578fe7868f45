"""Times each row of `benchmarks/rows/` beside the peers: NumPy or SciPy, and on a GPU its libraries."""

import argparse
import importlib
import json
import math
import re
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gputensor as gt
from benchmarks.libraries import PEERS, Gputensor, Library, check, flatten
from benchmarks.row import Row, normal


class Part(NamedTuple):
    """Families of rows that are measured together, with log2 of their sizes and their peers on a GPU."""

    families: str
    gpu_bits: int
    cpu_bits: int
    gpu_peers: tuple[str, ...] = ("cupy",)


PARTS = {
    "numpy": Part(
        "fft formulas histograms indexing matmul permutations reductions scans sorts topk",
        26,
        23,
        ("cupy", "torch", "jax"),
    ),
    "linalg": Part("linalg", 27, 23),
    "scipy": Part("filters geometry signals sparse", 24, 22),
}


def rows_of(part: Part) -> list[tuple[str, Row]]:
    families = part.families.split()
    return [
        (name, row) for name in families for row in importlib.import_module(f"benchmarks.rows.{name}").ROWS
    ]


def copy_rate(ours: Gputensor, size: int) -> float:
    """Bytes read and written each second by the kernel of a plain copy."""
    x = ours.place(normal(size))
    ours.once(x.copy)
    return 2 * x.nbytes / ours.kernel_seconds(x.copy)


def measure(row: Row, size: int, ours: Gputensor, peers: list[Library], rate: float) -> dict[str, Any]:
    gt.config.fallback = "raise"
    inputs = row.inputs(size)
    arguments = ours.placed(inputs)
    call = ours.bind(row.special.get(ours.name) or row.body, arguments)
    first, result = ours.once(call)
    got = [ours.fetch(each) for each in flatten(result)]
    moved = sum(getattr(each, "nbytes", 0) for each in (*inputs, *got))
    del result
    seconds, in_kernels = ours.seconds(call), ours.kernel_seconds(call)
    with gt.profile() as profile:
        peak = ours.peak_bytes(call)
    record: dict[str, Any] = {
        "ms": seconds * 1e3,
        "first_ms": first * 1e3,
        "peak_mb": peak / 1e6,
        "peers": {},
    }
    record |= {
        "kernel_ms": in_kernels * 1e3,
        # What a CPU leaves to BLAS runs no kernel.
        "of_copy": moved / (in_kernels or seconds) / rate,
        "launches": profile.launches,
        "profile": str(profile),
    }
    del call, arguments

    def check_against(peer: Library, result: Any) -> None:
        both = got, [peer.fetch(each) for each in flatten(result)]
        check(*([*map(abs, each)] if row.has_free_signs else each for each in both), row.rtol)

    able = [peer for peer in peers if row.special.get(peer.name, row.body)]
    judge = next((peer for peer in able if peer.name != row.inexact), None)
    if peers and judge is None:
        check_against(host := Library(), host.bind(row.special.get(host.name) or row.body, [*inputs])())
    for peer in able:
        call = peer.bind(row.special.get(peer.name, row.body), peer.placed(inputs))
        result = peer.once(call)[1]
        if peer is judge:
            check_against(peer, result)
        del result
        record["peers"][peer.name] = peer.seconds(call) * 1e3
        del call
        peer.release()
    if record["peers"]:
        record["ratio"] = min(record["peers"].values()) / record["ms"]
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for 'family: row name'")
    parser.add_argument("--part", choices=PARTS, default="numpy", help="which families of rows")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="the first that can run a row checks it")
    parser.add_argument("--bits", type=int, help="log2 of the size, in place of the part's own")
    parser.add_argument("--profile", action="store_true", help="print the kernels of each row")
    parser.add_argument("--json", type=Path, help="write the measurements here")
    options = parser.parse_args()
    device, part = gt.default_device(), PARTS[options.part]
    size = 1 << (options.bits or (part.gpu_bits if device.kind == "gpu" else part.cpu_bits))
    usual = part.gpu_peers if device.kind == "gpu" else ["numpy"]
    ours, peers = Gputensor(), [PEERS[name]() for name in (usual if options.peers is None else options.peers)]
    rate = copy_rate(ours, size)
    print(f"{device.name}: {size:,} elements; a copy moves {rate / 1e9:,.0f} GB/s")
    versions = ", ".join(f"{each.name} {sys.modules[each.name].__version__}" for each in peers)
    if options.part == "scipy":
        versions += f", scipy {importlib.import_module('scipy').__version__}"
    records, failed = [], False
    for family, row in rows_of(part):
        label = f"{family}: {row.name}"
        if not re.search(options.only, label):
            continue
        try:
            record = {"family": family, "name": row.name} | measure(row, size, ours, peers, rate)
        except Exception as error:  # one bad row should not cost the rest of a long run
            print(f"{label:<52} FAILED: {error!r:.2000}", flush=True)
            failed = True
            continue
        times = " ".join(f"{name} {ms:.3f}" for name, ms in record["peers"].items())
        print(
            f"{label:<52} {record['ms']:8.3f} ms ({record['kernel_ms']:.3f}) "
            f"{record.get('ratio', math.nan):5.2f}x {record['of_copy']:4.0%} of copy, "
            f"{record['peak_mb']:.0f} MB, first {record['first_ms']:.0f} ms | {times}",
            flush=True,
        )
        profile = record.pop("profile")
        if options.profile:
            print("\n".join(f"      {line}" for line in profile.splitlines()[1:-2]))
        records.append(record)
        if options.json:
            run = {
                "device": device.name,
                "versions": versions,
                "size": size,
                "copy_gb_s": rate / 1e9,
                "rows": records,
            }
            options.json.write_text(json.dumps(run, indent=1) + "\n")
    if ratios := [each["ratio"] for each in records if "ratio" in each]:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
