"""Reaching the instructions that only NVIDIA's target sm_90a has, such as wgmma.

The driver compiles OpenCL C for plain sm_90. But a program's binary is PTX text, which it can assemble too.
So a kernel writes those instructions as comments that start with a marker, and here they are uncommented.
"""

import re

#: It is in the source of each such kernel, and in its PTX.
MARKER = "//sm_90a "


def retargeted(ptx: bytes) -> bytes:
    """The same program for sm_90a, with its marked instructions."""
    changed, count = re.subn(rb"^\.target sm_90a?\b", b".target sm_90a", ptx, count=1, flags=re.MULTILINE)
    if not count or MARKER.encode() not in ptx:
        raise NotImplementedError("the driver's binary is not PTX for sm_90")
    return changed.replace(MARKER.encode(), b"")
