"""NumPy code that uses real libraries. Each case gets the side of a square array. See test_boundary.py."""

import asyncio
import collections
import concurrent.futures
import dataclasses
import functools
import io
import itertools
import operator
import tempfile
import threading
import types
import warnings
import weakref

import cases
import compiled
import cv2
import h5py
import joblib
import numba
import numpy as np
import pandas as pd
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from scipy import integrate, interpolate, ndimage, optimize, sparse
from scipy.sparse import linalg
from scipy.spatial.transform import Rotation
from skimage import draw, measure
from sklearn import base, linear_model, model_selection, neural_network, pipeline, preprocessing


def ramp(n):
    return (np.arange(n * n) * 7 % 11).reshape(n, n) / 4


def picture(n):
    return (ramp(n) * 90).astype(np.uint8)


# Arguments


def case_opencv_draws_on_a_view(n):
    canvas = np.zeros((n, n, 3), np.uint8)
    before = canvas + 1
    returned = cv2.circle(canvas[1:], (2, 1), n // 2, (255, 9, 0), -1)
    cv2.fillPoly(canvas, [np.array([[0, 0], [n, 0], [0, 2]], np.int32)], (1, 2, 3))
    returned[0, 0] = 77
    cv2.blur(canvas.copy(), (3, 3), dst=(out := np.empty_like(canvas)))
    return before, canvas * 2, out, cv2.merge([picture(n), picture(n).T.copy()])


def case_containers_of_every_kind(n):
    a, b = picture(n), picture(n) // 2
    pair = collections.namedtuple("pair", "a b")(a, b)
    table = pd.DataFrame(collections.OrderedDict(a=a[0], b=b[0]))
    named = {"a": a, "b": b}
    return cv2.merge(pair), cv2.merge(collections.deque(pair)), table.values, cv2.add(*named.values())


def case_ragged_rows(n):
    rows = np.empty(40, object)
    for place in range(40):
        rows[place] = np.arange(n * n if place == 1 else place) / 2
    with h5py.File(io.BytesIO(), "w") as file:
        stored = file.create_dataset("rows", data=rows, dtype=h5py.vlen_dtype(float))
        return stored[1], stored[39]


def case_many_records(n):
    table = pd.DataFrame([{"a": 1, "b": "b", "c": 2.0, "row": np.ones(2)} for _ in range(2000)])
    later = pd.Series(name=(((0,) * 30,) * 30,) * 30, data=[np.ones(2)])
    return table.to_json()[-20:], later.to_json(), cv2.merge(collections.UserList([picture(n)] * 2))


def case_iterators_of_arrays(n):
    rows = list(ramp(n)[:3])
    named = dict(zip("abc", rows, strict=True))
    sources = iter(rows), map(np.sqrt, rows), (row for row in rows), named.values(), reversed(rows), ramp(3)
    tables = [pd.DataFrame(each).to_numpy() for each in (*sources, itertools.chain(rows, rows))]
    held = pd.DataFrame(zip("abc", rows, strict=True)).values[0, 1]
    return tables, cv2.add(held, held)


def case_a_list_that_the_library_changes(n):
    rows = [np.full(n * n, each) for each in range(5)]
    first = rows[0]
    np.random.RandomState(0).shuffle(rows)
    sparse.block_diag([np.eye(2), np.ones((1, 1))])
    return rows, any(each is first for each in rows)


def case_objects_that_hold_arrays(n):
    @dataclasses.dataclass
    class Scene:
        pixels: np.ndarray

    scene, names = Scene(picture(n)), types.SimpleNamespace(pixels=picture(n))
    table = pd.DataFrame([Scene(np.ones(2)), Scene(np.zeros(2))])
    return cv2.flip(scene.pixels, 0), cv2.flip(names.pixels, 1), np.stack(table.pixels), table.to_json()


def case_calls_made_by_the_standard_library(n):
    a, out = picture(n), np.zeros((n, n), np.uint8)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pooled = pool.submit(cv2.flip, a, 0).result(), *pool.map(cv2.transpose, [a])
    thread = threading.Thread(target=cv2.add, args=(a, a, out))
    thread.start()
    thread.join()

    async def in_background():
        first = await asyncio.get_running_loop().run_in_executor(None, cv2.transpose, a)
        return first, await asyncio.to_thread(cv2.transpose, a)

    mapped = *map(cv2.transpose, [a]), functools.reduce(cv2.add, [a, a]), functools.partial(cv2.flip, a)(1)
    more = *itertools.accumulate([a, a], cv2.add), *sorted([a, a * 0], key=cv2.countNonZero)
    return pooled, out, asyncio.run(in_background()), mapped, more, max([a, a * 0], key=cv2.countNonZero)


# Subscripts, attributes and operators


def case_hdf5(n):
    x = ramp(n)
    with h5py.File(io.BytesIO(), "w") as file:
        file["x"], file.attrs["row"] = x, x[0]
        data = file["x"]
        data[np.array([0, 2])] += 1
        data[1] = x[2] * 2
        data.read_direct(out := np.zeros((n, n)))
        row = data[x[:, 0] > 1], operator.getitem(data, x[:, 0] > 1)
        return row, out + 1, data[:] * 2, file.attrs["row"], np.sqrt(data), x + data, [*data][1]


def case_sparse_attributes(n):
    matrix = sparse.csr_array(ramp(n))
    matrix.data = np.sqrt(matrix.data) + np.ones(matrix.nnz)
    matrix.data *= np.full(matrix.nnz, 2.0)
    matrix.indices, matrix.indptr = np.array(matrix.indices), np.array(matrix.indptr)
    matrix.data[np.arange(2)] = np.zeros(2)
    matrix.eliminate_zeros()
    system = sparse.csc_array(ramp(n) + 9 * n * np.eye(n))
    return matrix.toarray(), matrix[np.arange(2)].toarray(), linalg.splu(system).solve(np.ones(n))


def case_operators_with_sparse(n):
    x, results = ramp(n), []
    for kind in (sparse.csr_array, sparse.csr_matrix):
        matrix = kind(np.eye(n) * 2)
        results += [matrix @ x, x @ matrix, matrix @ x[0], x[0] @ matrix, matrix + x, x - matrix]
        results += [x * matrix, matrix * x, matrix == x, matrix / (x + 1)]
    operation = linalg.aslinearoperator(x)
    results += [operation @ x[0], operation * x[0], x[0] @ operation]
    return [(type(each).__name__, each.toarray() if sparse.issparse(each) else each) for each in results]


def case_operators_with_pandas(n):
    x = ramp(n).ravel()
    series, table = pd.Series(x), pd.DataFrame(ramp(n))
    results = [series + x, x * series, x > series, table - ramp(n), ramp(n) @ table, table @ ramp(n)]
    results += [(series > 1) & (x < 2), series.index == x, x @ series, table == ramp(n), table * x[:n]]
    series += x
    x += series
    return [(type(each).__name__, np.asarray(each)) for each in (*results, series, x)]


def case_operators_with_others(n):
    x, tensor = ramp(n), torch.ones(n, n, dtype=torch.float64)
    masked = np.ma.masked_less(x, 1)
    results = [tensor + x, tensor * x, tensor[x > 1], (x * masked).filled(0), masked - x, np.asmatrix(x) * x]
    tensor[np.arange(2)] = 5
    tensor += x
    moved = pd.Timestamp("2020-01-01") + np.arange(3) * pd.Timedelta(days=1)
    return [(type(each).__name__, np.asarray(each)) for each in (*results, tensor)], str(moved)


def case_pandas_tables(n):
    x = ramp(n).ravel()
    table = pd.DataFrame({"x": x, "group": np.arange(n * n) % 3})
    table["y"], table.loc[x > 1, "x"] = x * 2, -x[x > 1]
    table.index = np.arange(n * n)[::-1]
    table = table.assign(z=lambda t: np.where(t.x > 0, x, 0))
    centred = table.groupby("group").y.transform(lambda v: np.array(v) - np.ones(len(v)))
    rows = table.head(3).apply(lambda row: np.ones(2) * row.y, axis=1, result_type="expand")
    return table.values, centred.values, rows.values, table.query("y > @x").shape, table.eval("y + @x").values


# What the user's functions give to a library


def case_optimizers(n):
    weights = np.diag(np.arange(1.0, n + 1))

    def both(x):
        return x @ weights @ x / 2, weights @ x

    def cost(x):
        return both(x)[0]

    slopes = weights.dot, functools.partial(np.dot, weights), lambda x: both(x)[1]
    found = [optimize.minimize(cost, np.ones(n), jac=each, method="L-BFGS-B").x for each in slopes]
    limit = {"type": "eq", "fun": lambda x: x[:2] - np.ones(2), "jac": lambda x: np.eye(3)[:2]}
    held = optimize.minimize(lambda x: (x @ x, np.array(2 * x)), np.zeros(3), jac=True, constraints=[limit])
    fit = optimize.curve_fit(lambda t, a: a * np.array(t), np.arange(n), np.arange(n) * 2.0)[0]
    return np.round(found, 2), held.x, fit


def case_differential_equations(n):
    class Decay:
        rates = np.linspace(1, 2, n)

        def __call__(self, t, y):
            return -self.rates * y

    times = np.linspace(0, 1, 3)
    solved = integrate.solve_ivp(Decay(), (0, 1), np.ones(n), t_eval=times, method="LSODA").y
    spline = interpolate.CubicSpline(times, solved.T)
    turned = Rotation.from_rotvec(np.ones(3)).apply(ramp(n)[:, :3])
    return integrate.odeint(Decay(), np.ones(n), times, tfirst=True), spline(times / 2), turned


def case_numpys_own_callables(n):
    weights = np.eye(n) * 2
    slopes = np.vectorize(lambda v: 2 * v), np.poly1d([2, 0]), functools.partial(np.matmul, weights)
    slopes += (
        weights.__matmul__,
        functools.partial(operator.matmul, weights),
        functools.partial(np.multiply, 2),
    )
    return [optimize.minimize(lambda x: x @ x, np.ones(n), jac=each, method="L-BFGS-B").x for each in slopes]


def case_a_librarys_own_list(n):
    x = ramp(n)
    model = neural_network.MLPRegressor(hidden_layer_sizes=2, max_iter=1, random_state=0).partial_fit(x, x[0])
    model.coefs_[0] = np.ones((n, 2))
    model.intercepts_ = [np.zeros(2), np.ones(1)]
    return cv2.transpose(model.predict(x))


def case_a_linear_operator(n):
    class Scaling(linalg.LinearOperator):
        def __init__(self, factors):
            super().__init__(factors.dtype, (len(factors),) * 2)
            self.factors = factors

        def _matvec(self, x):
            return np.array(self.factors) * x.ravel()

    return linalg.cg(Scaling(np.arange(n * n) % 3 + 1.0), np.ones(n * n))


class Centring(base.TransformerMixin, base.BaseEstimator):
    def __init__(self, shift=None):
        self.shift = shift

    def fit(self, x, y=None):
        self.mean_ = np.array(x).mean(axis=0) + self.shift
        return self

    def transform(self, x):
        return np.array(x) - self.mean_


class Halves:
    def get_n_splits(self, *args, **options):
        return 2

    def split(self, x, *args, **options):
        rows = np.arange(len(x))
        yield rows[::2], rows[1::2]
        yield from [(rows[1::2], rows[::2])]


def case_scikit_learn(n):
    x = np.sin(np.arange(n * n * 4.0)).reshape(-1, 2) ** 3
    square = preprocessing.FunctionTransformer(lambda v: np.hstack([np.array(v), v**2]))
    model = pipeline.make_pipeline(Centring(np.ones(2)), square, linear_model.Ridge())
    search = model_selection.GridSearchCV(model, {"ridge__alpha": np.logspace(-1, 1, 2)}, cv=Halves())
    search.fit(x, x[:, 0] * 2)
    return search.predict(x), search.best_score_, base.clone(Centring(x)).fit_transform(x[:1])


class Rows(torch.utils.data.Dataset):
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return 4

    def __getitem__(self, place):
        return {"x": np.array(self.values) * place, "y": np.float32(place)}


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield np.zeros(2)
        yield from np.eye(2)


class Listed(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([np.zeros(2), np.ones(2)])


def case_torch(n):
    x = ramp(n)
    before = x + 1
    torch.from_numpy(x).mul_(2)
    tensor = torch.ones(n, n)
    tensor.numpy()[0] = 7
    batches = [each["x"] for each in torch.utils.data.DataLoader(Rows(x), batch_size=2)]
    batches += [*torch.utils.data.DataLoader(Stream(), 3), *torch.utils.data.DataLoader(Listed(), 2)]
    return before, x + 1, tensor.numpy(), [each.numpy() for each in batches], torch.tensor(x).numpy()


def case_torch_calls_back(n):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.factor = np.full(n, 2.0)
            return torch.as_tensor(x.detach().numpy() * context.factor)

        @staticmethod
        def backward(context, slope):
            return slope.new_tensor(np.array(slope) * context.factor)

    x = torch.from_numpy(ramp(n)).requires_grad_()
    Twice.apply(x).sum().backward()
    torch.save({"x": ramp(n)}, file := io.BytesIO())
    return x.grad.numpy(), torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def squashed(x):
    return torch.tanh(x)[torch.arange(2)] * np.pi


@torch.compile(backend="eager")
def branching(x):
    joined = torch.cat([squashed(each) for each in (x, x * 2)])
    return torch.exp(joined) if joined.sum() > -9 else joined  # which breaks the graph


def case_torch_compile(n):
    return branching(torch.from_numpy(ramp(n)[0, :3])).numpy()


def case_matplotlib(n):
    figure = Figure((1, 1), dpi=40)
    axes, x = figure.subplots(), ramp(n)
    shown = axes.imshow(x * 0, vmax=3)
    shown.set_data(x)
    axes.plot(x[0], x[1], color=np.array([1.0, 0, 0]))
    axes.set(xticks=np.arange(2))
    ends = (axes.transData + axes.transAxes.inverted()).transform(np.eye(2))
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba()).copy(), ends


def case_images(n):
    x = picture(n)
    x[draw.disk((1, 1), 2, shape=x.shape)] = 255
    Image.fromarray(x).save(file := io.BytesIO(), "png")
    labels = measure.label(x > 200)
    regions = measure.regionprops(labels, extra_properties=[lambda mask: np.ones(2) * mask.sum()])
    ndimage.uniform_filter(ramp(n), 3, output=(out := np.empty((n, n))))
    return np.array(Image.open(file)) / 255, labels, regions[0]["<lambda>"], out * 2


def case_joblib(n):
    x = ramp(n)

    def work(row):
        return cv2.flip(np.zeros((n, n)) + x[row], 1), type(row).__name__, {"a": x}["a"].ndim

    with tempfile.TemporaryDirectory() as folder:
        joblib.dump({"x": x}, f"{folder}/x")
        remembered = joblib.Memory(folder, verbose=0).cache(ramp)
        kept = joblib.load(f"{folder}/x"), remembered(n), remembered(n), joblib.hash(x)
    return kept, joblib.Parallel(2)(joblib.delayed(work)(row) for row in range(1))


# Functions that are compiled from their bytecode

TABLE = np.arange(3.0)
Settings = collections.namedtuple("Settings", "table scale")


@numba.njit
def doubled(x):
    out = np.empty_like(x)
    for place in numba.prange(len(x)):
        out[place] = x[place] * TABLE[2]
    x[0] = -1
    return out


@numba.vectorize(["f8(f8, f8)"])
def blend(a, b):
    return np.sqrt(a) + b


@numba.experimental.jitclass([("values", numba.float64[:])])
class Store:
    def __init__(self, values):
        self.values = values

    def fill(self, other):
        self.values[0] = other[1]


def case_numba(n):
    x = ramp(n).ravel()
    before, store = x + 1, Store(x)
    twice = doubled(x)
    store.fill(twice)
    store.values = twice
    store.fill(before)
    return before, x * 1, twice * 1, blend(before, before), doubled.py_func(np.ones(2))


@numba.njit(cache=True)
def scaled(settings, rows):
    return settings.table * settings.scale + rows[0][:3].sum()


@numba.guvectorize(["f8[:], f8[:]"], "(n)->(n)")
def running(x, out):
    out[:] = np.cumsum(x)


def case_numba_with_containers(n):
    x, rows = ramp(n), numba.typed.List()
    rows.append(x[1])
    rows[0][1] = 9
    table = numba.typed.Dict.empty(numba.int64, numba.float64[:])
    table[0] = x[2]
    running(x, out := np.empty_like(x))
    return scaled(Settings(TABLE, 2.0), rows), table[0] * 2, out + x


def case_numba_in_other_forms(n):
    offsets = {"first": np.ones(2)}["first"]
    tables = Settings(np.ones(3), 2.0)

    def last(x): ...

    @numba.extending.overload(last)
    def _(x):
        return lambda x: x[-1] + np.zeros(1)[0]

    @numba.njit
    def mixed(x, scale=TABLE):
        np.random.seed(1)
        with numba.objmode(total="f8"):
            total = np.ones(3).sum()
        return last(x) + offsets[0] + tables.table[0] + scale[1] + np.random.rand() + total

    smooth = numba.stencil(lambda x: np.abs(x[-1] + x[1]))
    return mixed(ramp(n)[0]), smooth(ramp(n)[0]), str(numba.typeof(ramp(n).T))


def case_cython(n):
    x = ramp(n)
    before = x + 1
    compiled.double(x[:, 1])
    return before, x + 1, compiled.first_of(lambda: np.ones(n * n) * 3), compiled.first_of(x.ravel)


# Exact types, and what comes back


def case_exact_types(n):
    @functools.singledispatch
    def kind(value):
        return "other"

    kind.register(np.ndarray, lambda value: "array")
    found = []
    for x in (ramp(n), cv2.transpose(ramp(n)), pd.Series(ramp(n)[0]).values, np.ma.ones(2), ramp(n).sum()):
        found += [type(x) is np.ndarray, x.__class__ == np.ndarray, isinstance(x, np.ndarray), kind(x)]
        found += [str(type(x)), {np.ndarray: 1}.get(type(x)), [*map(type, [x])] == [np.ndarray]]
        found += [issubclass(type(x), np.ndarray), issubclass(np.ma.MaskedArray, np.ndarray)]
    return found


def case_memory_that_a_library_keeps(n):
    x = ramp(n)
    matrix, series, tensor = sparse.coo_array(x), pd.Series(x.ravel(), copy=False), torch.zeros(n, n)
    from_torch, from_pandas = tensor.numpy(), series.to_numpy()
    before = from_torch + 1, from_pandas + 1
    tensor += 3
    x += 1
    np.asarray(matrix.data)[:] = 5
    made = cv2.transpose(x)
    alias, reference = torch.from_numpy(made), weakref.ref(made)
    made *= 2
    alias += 1
    return before, from_torch * 1, from_pandas * 1, matrix.toarray(), made * 1, reference() is made


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases.run(globals(), (4,), (260,))
