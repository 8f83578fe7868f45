"""Turns a folder of measurements into the tables and plots of the two pages on performance."""

import json
import re
import statistics
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

#: The name of each file of measurements, and the module and arguments that make it.
PARTS = {
    "kernels": ["kernels"],
    "linalg": ["kernels", "--part", "linalg"],
    "scipy": ["kernels", "--part", "scipy"],
    "whole_programs": ["whole_programs"],
    "everyday_programs": ["whole_programs", "--scale", "4"],
    "overhead": ["overhead"],
    "small": ["small"],
}
# A smaller speed-up counts as a loss. Times vary by about this much between runs.
_LEAST_LEVEL = 0.9
DOCS = Path(__file__).parent.parent / "docs"
_NAMES = {"numpy": "NumPy", "cupy": "CuPy", "torch": "PyTorch", "jax": "JAX"}


def _number(value: float | None) -> str:
    return (
        "n/a"
        if value is None
        else f"{value:,.0f}"
        if value >= 100
        else f"{value:.3g}"
        if value >= 0.01
        else "0"
    )


def _times(ratio: float | None) -> str:
    return "n/a" if ratio is None else f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _summary(name: str, rows: list[dict[str, Any]]) -> list[str]:
    ratios = [row["ratio"] for row in rows if "ratio" in row]
    return [
        name,
        str(len(ratios)),
        *map(
            _times, (statistics.geometric_mean(ratios), statistics.median(ratios), min(ratios), max(ratios))
        ),
        str(sum(ratio < _LEAST_LEVEL for ratio in ratios)),
    ]


def _peers(run: dict[str, Any]) -> list[str]:
    return [name for name in _NAMES if any(name in row["peers"] for row in run["rows"])]


def _kernels(run: dict[str, Any], names: dict[str, str]) -> tuple[str, str]:
    """A table of the families of rows, and one of every row."""
    rows, peers = run["rows"], _peers(run)
    families = dict.fromkeys(row["family"] for row in rows)
    summary = [_summary(name, [row for row in rows if row["family"] == name]) for name in families]
    summary += [_summary("**all**", rows)] if len(families) > 1 else []
    details = (
        [
            f"{row['family']}: {row['name']}",
            _times(row.get("ratio")),
            *map(_number, (row["ms"], *map(row["peers"].get, peers))),
            _number(row["kernel_ms"]),
            f"{row['of_copy']:.0%}",
            *map(_number, (row["peak_mb"], row["first_ms"])),
        ]
        for row in rows
    )
    head = [
        "Row",
        "Speed-up",
        "Ours, ms",
        *(names[each] for each in peers),
        "In kernels",
        "Of a copy",
        "Peak MB",
        "First call, ms",
    ]
    setting = f"On {run['device']}, with {run['versions']}, and rows of about {run['size']:,} elements"
    summary_head = ["Family", "Rows", "Geometric mean", "Median", "Worst", "Best", f"Under {_LEAST_LEVEL}x"]
    return (
        f"{setting}:\n\n{_table(summary_head, summary)}",
        f"A plain copy moves {run['copy_gb_s']:,.0f} GB/s.\n\n{_table(head, details)}",
    )


def _programs(run: dict[str, Any], peer: str) -> list[str]:
    keys = ("ms", "peer_ms", "kernel_ms", "transfers_ms", "first_ms", "peak_mb", "peer_peak_mb")
    head = [
        "Program",
        "Speed-up",
        "Ours, ms",
        peer,
        "In kernels",
        "With transfers",
        "First run",
        "Peak MB",
        f"{peer}'s peak",
    ]
    rows = (
        [row["name"], _times(row.get("ratio")), *(_number(row.get(key)) for key in keys)]
        for row in run["rows"]
    )
    _, count, mean, *_ = _summary("", run["rows"])
    return [
        f"On {run['device']} at scale {run['scale']}, the geometric mean over the {count} that {peer} runs "
        f"is **{mean}**.",
        _table(head, rows),
    ]


def _everyday(run: dict[str, Any]) -> list[str]:
    """The programs at a size at which a GPU waits for the host."""
    keys = ("ms", "peer_ms", "launches", "host_us_per_launch")
    rows = (
        [row["name"], _times(row.get("ratio")), *(_number(row.get(key)) for key in keys)]
        for row in run["rows"]
    )
    _, count, mean, *_ = _summary("", run["rows"])
    return [
        f"At scale {run['scale']}, the geometric mean over the {count} that CuPy runs is **{mean}**.",
        _table(["Program", "Speed-up", "Ours, ms", "CuPy", "Launches", "Host's µs for each"], rows),
    ]


def _small(run: dict[str, dict[str, list[float]]]) -> str:
    rows = []
    for group, times in run.items():
        ratios = sorted((theirs / ours, name) for name, (ours, theirs) in times.items())
        slowest = ", ".join(f"`{name}` {_times(ratio)}" for ratio, name in ratios[:4])
        rows.append([*_summary(group, [{"ratio": ratio} for ratio, _ in ratios])[:3], slowest])
    return _table(["On 16 elements, beside NumPy", "Statements", "Geometric mean", "The slowest"], rows)


def _pairs(head: list[str], rows: dict[str, list[float]]) -> str:
    return _table(head, ([name, *map(_number, pair)] for name, pair in rows.items()))


def speed_ups(head: list[str], rows: dict[str, tuple[float, float]]) -> str:
    """A table of our time and a peer's, after their ratio."""
    lines = (
        [name, _times(theirs / ours), *map(_number, (ours, theirs))] for name, (ours, theirs) in rows.items()
    )
    return _table(head, lines)


def training(run: dict[str, Any]) -> str:
    """The table of `benchmarks/training.py`."""
    columns = {
        "replayed_ms": "Replayed, ms",
        "unreplayed_ms": "Unreplayed",
        "torch_ms": "PyTorch",
        "torch_default_ms": "With its defaults",
        "launches": "Launches",
        "replayed_peak_mb": "Peak MB, replayed",
        "unreplayed_peak_mb": "Unreplayed",
        "torch_peak_mb": "PyTorch",
    }
    keys = [key for key in columns if key in run["rows"][0]]
    rows = (
        [
            row["name"],
            *(_times(row[other] / row["replayed_ms"]) for other in ("torch_ms", "unreplayed_ms")),
            *(_number(row[key]) for key in keys),
        ]
        for row in run["rows"]
    )
    head = ["Network", "Speed-up over PyTorch", "Over unreplayed", *(columns[key] for key in keys)]
    return f"Measured on {run['device']}, with torch {run['torch']}.\n\n{_table(head, rows)}"


def replace_section(name: str, text: str) -> None:
    """Rewrite what stands between `<!-- name -->` and `<!-- end name -->`, on whichever page has them."""
    between = re.compile(rf"(?<=<!-- {name} -->\n).*(?=<!-- end {name} -->)", re.DOTALL)
    for page in DOCS.glob("performance*.md"):
        page.write_text(between.sub(lambda _: text + "\n", page.read_text("utf-8")), "utf-8")


def _plot(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 0.17 * len(rows) + 1), layout="constrained")
    axes, ratios = figure.subplots(), [row["ratio"] for row in rows]
    labels = [f"{row.get('family', 'program')}: {row['name']}" for row in rows]
    colours = ["#2a7ab0" if ratio >= 1 else "#d9822b" for ratio in ratios]
    axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.set(xscale="log", title=title, xlabel="the fastest peer's time over ours", ylim=(len(rows), -1))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}x" if f"{x:e}"[0] in "25" else "")
    axes.tick_params(labelsize=7, which="both")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(path, dpi=90)


def _kind(run: dict[str, Any]) -> str:
    return "cpu" if _peers(run) == ["numpy"] else "gpu"


def _overhead(found: dict[str, Any], peer: str) -> list[str]:
    overhead = found["overhead"]
    formula = "Elements in `sqrt(x * x + 1) - x`, float64"
    return [
        _pairs(["On 65,536 elements of float32", "Ours, µs", peer], overhead["device"]),
        _pairs([formula, "As a kernel, µs", "NumPy"], overhead["break_even"]),
        _pairs(["Transfer", "Ours, GB/s", "One pageable copy"], overhead["transfers"]),
        *([_small(found["small"])] if "small" in found else ()),
    ]


def write(folder: Path) -> None:
    """Rewrite one device's sections, from a folder that has its measurements."""
    found = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    kernels, programs = found["kernels"], found["whole_programs"]
    kind, peer = ("cpu", "NumPy") if _kind(kernels) == "cpu" else ("gpu", "CuPy")
    for part, names in (("kernels", _NAMES), ("linalg", _NAMES), ("scipy", _NAMES | {"numpy": "SciPy"})):
        families, rows = _kernels(found[part], names)
        replace_section(f"{part} {kind}", families)
        replace_section(f"{part} {kind} rows", rows)
    everyday = _everyday(found["everyday_programs"]) if kind == "gpu" else ()
    replace_section(f"programs {kind}", "\n\n".join([*_programs(programs, peer), *everyday]))
    replace_section(f"overhead {kind}", "\n\n".join(_overhead(found, peer)))
    timed = [row for row in programs["rows"] + kernels["rows"] if "ratio" in row]
    _plot(timed, kernels["device"], DOCS / f"performance-{kind}.png")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
