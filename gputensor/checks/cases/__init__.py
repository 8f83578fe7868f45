"""Small, awkward calls that launch every kernel, with each define that moves a barrier or an index.

The tests run them on each driver that we have, and the self-check on a user's. Each module here is found by
itself. A case names what it must launch in each shape of `tests/watched.py`, as
"[file:]name [DEFINE=value ...]", with commas between kernels. A new program costs about a second on PoCL, so
each case has a define of its own.
"""
