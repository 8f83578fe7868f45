"""Peer-to-peer rechunking, which a cluster picks by itself for large graphs, on chunks of ours."""

import functools
from typing import Any

import numpy as np
from distributed import shuffle

from gputensor.functions.creation.conversion import asarray
from gputensor.tensor.buffer import TensorBuffer

_rechunk = shuffle.rechunk_p2p


@functools.wraps(_rechunk)
def _rechunk_on_the_host(x: Any, *args: Any, **kwargs: Any) -> Any:
    """Its shards must be host memory. Downloading whole chunks is also quicker than shard by shard."""
    if not isinstance(x._meta, TensorBuffer):
        return _rechunk(x, *args, **kwargs)
    on_host = x.map_blocks(np.array, meta=np.array(x._meta))
    return _rechunk(on_host, *args, **kwargs).map_blocks(asarray, meta=x._meta)


shuffle.rechunk_p2p = _rechunk_on_the_host
