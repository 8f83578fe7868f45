"""Times the unedited programs of `benchmarks/programs.py` beside NumPy on a CPU, or CuPy on a GPU."""

import argparse
import json
import re
import statistics
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import gputensor as gt
from benchmarks import programs
from benchmarks.libraries import PEERS, Gputensor, Library, check, flatten


class Ported:
    """CuPy as a porter would use it in NumPy's place: without `like=`, and with arrays in place of lists."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def __getattr__(self, name: str) -> Any:
        cupy, function = self._cupy, getattr(self._cupy, name)
        if name in ("zeros", "ones"):
            return lambda *args, like=None, **kwargs: function(*args, **kwargs)
        if name in ("isin", "searchsorted"):
            return lambda *args: function(*map(cupy.asarray, args))
        return function


def for_peer(program: Any, peer: Library) -> Any:
    """The program, with `np` standing for the peer's own module."""
    module = Ported(peer.xp) if peer.name == "cupy" else peer.xp
    return FunctionType(program.__code__, vars(programs) | {"np": module})


def measure(program: Any, scale: int, ours: Gputensor, peer: Library | None) -> dict[str, Any]:
    inputs = getattr(programs, f"{program.__name__}_inputs")(scale)

    def with_transfers() -> list[Any]:
        return [ours.fetch(each) for each in flatten(program(*ours.placed(inputs)))]

    call = partial(program, *ours.placed(inputs))
    first = ours.once(call)[0]
    record: dict[str, Any] = {
        "name": program.__name__,
        "first_ms": first * 1e3,
        "ms": ours.seconds(call) * 1e3,
    }
    record["kernel_ms"] = ours.kernel_seconds(call) * 1e3
    with gt.profile() as profile:
        record["peak_mb"] = ours.peak_bytes(call) / 1e6
    record["host_us_per_launch"] = ours.host_seconds(call) * 1e6 / profile.launches
    del call
    seconds, got = min((ours.once(with_transfers) for _ in range(2)), key=lambda run: run[0])
    record |= {"transfers_ms": seconds * 1e3, "launches": profile.launches, "profile": str(profile)}
    ours.release()
    if peer:
        call = partial(for_peer(program, peer), *peer.placed(inputs))
        try:
            want = [peer.fetch(each) for each in flatten(peer.once(call)[1])]
        except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
            record["peer_error"] = repr(error)[:200]
            # Then NumPy checks a smaller run, since it would take minutes over this one.
            inputs = getattr(programs, f"{program.__name__}_inputs")(1)
            got, want = with_transfers(), flatten(program(*inputs))
        else:
            record |= {"peer_ms": peer.seconds(call) * 1e3, "peer_peak_mb": peer.peak_bytes(call) / 1e6}
            record["ratio"] = record["peer_ms"] / record["ms"]
        del call
        peer.release()
        check(got, want, program.rtol)
    return record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the programs' names")
    parser.add_argument("--scale", type=int, help="64 on a GPU and 4 on a CPU by default")
    parser.add_argument("--alone", action="store_true", help="run no peer, and so check nothing")
    parser.add_argument("--profile", action="store_true", help="print the kernels of each program")
    parser.add_argument("--json", type=Path, help="write the measurements here")
    options = parser.parse_args()
    device = gt.default_device()
    scale = options.scale or (64 if device.kind == "gpu" else 4)
    ours, peer = Gputensor(), None if options.alone else PEERS["cupy" if device.kind == "gpu" else "numpy"]()
    gt.config.fallback = "allow"  # the factorisations go to LAPACK
    print(f"{device.name}, scale {scale}")
    records, failed = [], False
    for program in programs.PROGRAMS:
        if not re.search(options.only, program.__name__):
            continue
        try:
            record = measure(program, scale, ours, peer)
        except Exception as error:  # one bad program should not cost the rest of a long run
            print(f"{program.__name__:<24} FAILED: {error!r:.2000}", flush=True)
            failed = True
            continue
        profile = record.pop("profile")
        shown = (
            f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in record.items()
        )
        print(", ".join(shown).removeprefix("name "), flush=True)
        if options.profile:
            print("\n".join(f"      {line}" for line in profile.splitlines()[1:]))
        records.append(record)
        if options.json:
            run = {"device": device.name, "scale": scale, "rows": records}
            options.json.write_text(json.dumps(run, indent=1) + "\n")
    if ratios := [each["ratio"] for each in records if "ratio" in each]:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
