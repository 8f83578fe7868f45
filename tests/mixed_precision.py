"""Work on float32, float64 and integer arrays, for the tests of devices that lack float64."""

import numpy as np
from support import put, sample

import gputensor as gt

X, D, N = sample((6, 8)), sample((6, 8), np.float64, 1), sample((6, 8), np.int64, 2)
INDEX = np.array([4, 0, 4, 2])


def assign(target, key, value):
    target[key] = value


NEEDS_FLOAT64 = {
    "arithmetic": lambda x, d, n: np.exp(d) * d + 1e-12,
    "mixed": lambda x, d, n: (x * 2 + d.T.T, x[::2, ::7] * d[0, 0]),
    "ndarray": lambda x, d, n: x + D,
    "numpy scalar": lambda x, d, n: (x * np.float64(0.1), x > np.float64(0.1)),
    "true division": lambda x, d, n: n / (n * n + 1),
    "astype": lambda x, d, n: ((n + 2**53).astype(float), d.astype("f4") + x, x.astype(complex)),
    "reductions": lambda x, d, n: (n.mean(0), n.std(), x.sum(1, dtype=float), d.argmax(0)),
    "scans": lambda x, d, n: (np.cumsum(x, 1, float), np.add.reduceat(n, [0, 3], dtype=float)),
    "products": lambda x, d, n: (x @ d.T, np.einsum("ij,ij->i", n, d)),
    "transforms": lambda x, d, n: np.fft.rfft(n),
    "ordering": lambda x, d, n: (np.sort(d), np.searchsorted(np.sort(x[0]), d), np.median(n, 0)),
    "gathers": lambda x, d, n: (d[n[:, 0] % 6], d[x > 0], x[d > 0]),
    "joining": lambda x, d, n: (np.concatenate([x, n]), np.concatenate([d, d], dtype="f4")),
    "histograms": lambda x, d, n: (np.histogram(n, 5), np.bincount(n.ravel() % 4, x.ravel())),
    "in place": lambda x, d, n: (x.__iadd__(d), d.__imul__(x), np.add(x, x, out=d, where=n > 0)),
    "writes": lambda x, d, n: (assign(x, np.s_[::2], d[0]), assign(d, np.s_[:, 1], n[:, 0])),
    "scatters": lambda x, d, n: (assign(d, n > 0, x[n > 0]), np.add.at(x[:, ::2], INDEX, d[:4, :4])),
    "write after read": lambda x, d, n: (x * 2, np.add.at(x, INDEX, d[0]), x * 2),
    "host bytes": lambda x, d, n: (d.view("i8") >> 3, assign(d.view("f4"), np.s_[:, 1::2], x)),
    "device bytes": lambda x, d, n: (x.view("f8") * 3, x.view("c16").sum(0), x.view("f8")[INDEX]),
    "device bytes written": lambda x, d, n: (n + 1, assign(n.view("f8"), np.s_[::2, ::-3], d[:3, :3]), n + 1),
    "device bytes scattered": lambda x, d, n: (x + 1, assign(x.view("f8"), INDEX[1:], 0.5), x + 1),
    "factorisations": lambda x, d, n: np.linalg.inv(x[:, :6]),
}


STAYS = {
    "python scalars": lambda x, n: x * 0.1 + x.mean() ** 0.5,
    "cast of an ndarray": lambda x, n: np.add(x, D, dtype="f4"),
    "write of an ndarray": lambda x, n: (assign(x, np.s_[::2], D[0]), assign(x, INDEX, [0.5] * 8), x)[-1],
    "masked moments": lambda x, n: np.nanstd(x, 0) + x.mean(0, where=n > -90),
    "quantiles": lambda x, n: np.quantile(x, 0.3, 1) + np.median(x),
    "integer edges": lambda x, n: np.histogram(n, np.arange(-100, 101, 20))[0],
    "complex": lambda x, n: np.abs(np.fft.fft(x)) + (x * 1j).var(),
}


LAYERS = {
    "activations": lambda x: gt.nn.gelu(x) + gt.nn.silu(x) + gt.nn.sigmoid(x) + gt.nn.softmax(x),
    "norms": lambda x: gt.nn.layer_norm(x) + gt.nn.rms_norm(x),
    "dropout": lambda x: gt.nn.dropout(x, 0.3),
    "loss": lambda x: gt.nn.cross_entropy(x, put(N[:, 0] % 8)),
    "embedding": lambda x: gt.nn.embedding(put(INDEX), x),
    "windows": lambda x: gt.nn.avg_pool2d(gt.nn.conv2d(x[None, None], x[None, None, :3, :3]), 2),
    "attention": lambda x: gt.nn.scaled_dot_product_attention(x, x, x),
}
