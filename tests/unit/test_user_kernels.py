"""Users' own OpenCL C: elementwise expressions, and raw kernels."""

import pickle

import numpy as np
import pytest
from support import assert_equal, kernels_run, make_device, put, sample

import gputensor as gt

leaky = gt.ElementwiseKernel("x, slope", "x > 0 ? x : slope * x  // scalar C", name="leaky")


def leaky_in_numpy(x, slope):
    return np.where(x > 0, x, slope * x)


def test_an_expression_fuses_and_means_scalar_c(cl_device):
    a, b = sample((37, 29)), sample(29, seed=1)
    # In a vector a comparison is -1. The names are also macros of ours, and a function of ours.
    count = gt.ElementwiseKernel("S, WIDTH", "(S > 0) + (WIDTH > 0 && S < 1) + !(S > WIDTH)", name="add")
    x, y = put((a, b))
    with gt.profile() as profile:
        got = np.asarray(leaky(x + 1, y) + count(x, y))
    want = (a > 0).astype(np.float32) + ((b > 0) & (a < 1)) + ~(a > b)
    assert np.array_equal(got, leaky_in_numpy(a + 1, b) + want)
    assert profile.launches == 1
    with gt.profile() as profile:
        assert float(leaky(x, 0.5).max()) == a.max()
    assert profile.launches == 1 and "map" not in kernels_run(profile)


def test_two_expressions_of_one_name_share_a_kernel(native):
    a = sample(50)
    first, second = gt.ElementwiseKernel("x", "x * x + x"), gt.ElementwiseKernel(["x"], "x - 2")
    assert_equal(first(second(first(put(a)))), (b := a * a + a - 2) * b + b)


def test_operands_promote_and_broadcast_as_in_a_ufunc(device):
    a, ints = sample((4, 5)), sample(5, np.int8)
    x = put(a)
    assert_equal(leaky(x, 0.25), leaky_in_numpy(a, 0.25))
    assert_equal(leaky(ints, 0.25), leaky_in_numpy(ints, 0.25))
    assert_equal(leaky(put(ints), 3), leaky_in_numpy(ints, 3))
    assert_equal(leaky(ints, 3, dtype=np.float64), leaky_in_numpy(ints, 3.0))
    assert_equal(leaky(put(a.astype("f2")), 0.3), leaky_in_numpy(a.astype("f2"), 0.3))
    assert_equal(leaky(np.float32(-2), 0.5), np.float32(-1))
    assert_equal(leaky(x[:0], 0.25), a[:0])
    assert leaky(x, a).device is device
    whole = gt.ElementwiseKernel("x", "x - trunc(x)", out_dtype=bool)
    assert_equal(whole(put(np.float32([0.5, 2, -0.25]))), np.array([True, False, True]))


def test_out(device):
    a = sample(40)
    x, plain = put(a), np.zeros((2, 40), np.float32)
    assert leaky(x, 0.5, out=plain) is plain and np.all(plain == leaky_in_numpy(a, 0.5))
    leaky(x[:-1], 0.5, out=x[1:])
    assert_equal(x[1:], leaky_in_numpy(a[:-1], 0.5))
    with pytest.raises(TypeError, match="cast"):
        leaky(x, 0.5, out=np.zeros(40, int))


def test_small_arrays_run_it_and_stay_in_host_memory(native):
    gt.config.min_device_size = 1000
    a = sample((3, 4))
    with gt.profile() as profile:
        got = pickle.loads(pickle.dumps(leaky))(put(a).T, 0.5) + 1
    assert_equal(got, leaky_in_numpy(a.T, 0.5) + 1)
    assert kernels_run(profile) == {"expression"} and got.device is native


def test_a_compile_error_comes_at_the_call_with_the_users_line(device):
    broken = gt.ElementwiseKernel("x", "x +\n  2 * MASK(x) + oops", name="broken")
    x = put(sample(5))
    pending = x + 1
    with pytest.raises(gt.CompileError) as caught:
        broken(pending)
    message = str(caught.value)
    assert "broken" in message and "line 2:   2 * MASK(x) + oops" in message
    assert "your_code:2:" in message and "line 1" not in message
    assert "undeclared identifier 'oops'" in message and "common" not in message
    assert_equal(pending, sample(5) + 1)


@pytest.mark.parametrize(
    "text",
    [
        "x); } int f(int x) { return (x",
        "x) + (x",
        "(x",
        "x\n#define fma(a, b, c) 0",
        "x\n%:undef T",
        "x /* open",
        "x // spliced \\",
        "x // ??/",
        "x /* *\\\n/ ) /* */",
        "'/*' ; '*/'",
        '_Pragma("OPENCL FP_CONTRACT ON") x',
        "({ return 1; x; })",
        "x + get_global_id(0)",
        "*(__global float *)8 = x",
    ],
)
def test_only_an_expression_of_its_operands_is_taken(text):
    with pytest.raises(gt.CompileError, match=r"not one expression(.|\n)*line \d"):
        gt.ElementwiseKernel("x", text)


def test_mistakes_with_an_expression(native):
    gt.ElementwiseKernel("x, barrier", "x == ')' /* ; why? */ ? barrier : 0 // #(")
    for error, call in [
        (ValueError, lambda: gt.ElementwiseKernel("x", "x", name="f(); //")),
        (ValueError, lambda: gt.ElementwiseKernel("x, float y", "x")),
        (ValueError, lambda: gt.ElementwiseKernel("x, x", "x")),
        (ValueError, lambda: gt.RawKernel("", "two words")),
        (TypeError, lambda: gt.ElementwiseKernel("x", None)),
        (TypeError, lambda: leaky(1.0)),
        (TypeError, lambda: leaky(gt.ones(3), 1j)),
        (TypeError, lambda: leaky("text", 1)),
        (TypeError, lambda: leaky(gt.ones(3), 1, dtype=int)),
        (ValueError, lambda: leaky(gt.ones(3), gt.ones(4))),
        (OverflowError, lambda: leaky(np.ones(3, np.int8), 300)),
    ]:
        with pytest.raises(error):
            call()


SOURCE = """
typedef float real;
typedef struct { int a, b; } pair;

__kernel void axpy(__global real *y, __global const float *x, real a, unsigned int n) {
    size_t i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

__kernel void swap(__global float *a, __global float *b) {
    size_t i = get_global_id(0);
    float kept = a[i];
    a[i] = b[i], b[i] = kept;
}

__kernel __attribute__((reqd_work_group_size(4, 1, 1)))
void reverse_rows(__global float2 *z, __local float2 *row, float2 shift, __constant pair *unused) {
    size_t i = get_local_id(0), at = get_global_id(1) * 4 + i;
    row[3 - i] = z[at];
    barrier(CLK_LOCAL_MEM_FENCE);
    z[at] = row[i] + shift;
}
"""
axpy, swap, reverse_rows = (gt.RawKernel(SOURCE, name) for name in ("axpy", "swap", "reverse_rows"))


@pytest.mark.parametrize("min_device_size", [0, 1000])
def test_a_raw_kernel_is_ordered_with_pending_values(native, min_device_size):
    gt.config.min_device_size = min_device_size
    a = sample(70, np.int8).astype(np.float32)
    y, x = put(a) + 1, put(a) + 2
    earlier = y + 1
    with gt.profile() as profile:
        axpy(y, x, 2, y.size, global_size=128, local_size=32)
    assert "axpy" in kernels_run(profile)
    assert_equal((y, earlier), (a + 1 + 2 * (a + 2), a + 2))


@pytest.mark.parametrize(
    "pick",
    [
        lambda a: (a[1], a[2]),
        lambda a: (a[0], a[0]),
        lambda a: (a.T, a),
        lambda a: (a[:, ::-2], a[:, :3]),
        lambda a: (a.ravel()[:-1], a.ravel()[1:]),
        lambda a: (a[1:], np.broadcast_to(a[0], (5, 6))),
        lambda a: (a[:0], a[:0]),
    ],
)
@pytest.mark.parametrize("where", ["native", "host", None])
def test_a_raw_kernel_sees_any_view_in_c_order(native, where, pick):
    want = sample((6, 6), np.int8).astype(np.float32)
    got = want.copy() if where is None else put(want, make_device(where))
    y, x = pick(got)
    axpy(y, x, np.float64(2), np.int64(y.size), global_size=y.size)
    y, x = pick(want)
    y += 2 * x
    assert np.array_equal(np.asarray(got), want)


def test_written_views_may_interleave_but_not_overlap(native):
    x = put(np.arange(6, dtype=np.float32))
    swap(x[::2], x[1::2], global_size=3)
    assert x.tolist() == [1, 0, 3, 2, 5, 4]
    with pytest.raises(ValueError, match="overlap"):
        swap(x[:3], x[2:5], global_size=3)


def test_local_memory_vectors_and_two_axes(native):
    a = sample((3, 4), np.complex64)
    z = put(a)
    reverse_rows(z, 32, 1 + 2j, np.zeros(2, np.int32), global_size=(4, 3))
    assert_equal(z, a[:, ::-1] + (1 + 2j))


def test_wrong_arguments_are_caught_before_the_launch(native):
    x, z = put(np.ones(8, np.float32)), put(np.ones(4, np.complex64))
    with gt.profile() as profile:
        for error, match, kernel, args, sizes in [
            (TypeError, "takes 4 arguments", axpy, (x, x, 1), (8, None)),
            (TypeError, "argument y .* float32, not float64", axpy, (np.ones(8), x, 1, 8), (8, None)),
            (TypeError, "argument x", axpy, (x, 1.0, 1, 8), (8, None)),
            (TypeError, "argument a", axpy, (x, x, x, 8), (8, None)),
            (TypeError, "argument n", axpy, (x, x, 1, 8.0), (8, None)),
            (OverflowError, "argument n", axpy, (x, x, 1, -1), (8, None)),
            (ValueError, "read-only", axpy, (np.broadcast_to(x, (2, 8)), x, 1, 8), (8, None)),
            (ValueError, "multiple", axpy, (x, x, 1, 8), (8, 3)),
            (ValueError, "too large", axpy, (x, x, 1, 8), (1 << 20, 1 << 20)),
            (ValueError, "global_size", axpy, (x, x, 1, 8), (-1, None)),
            (ValueError, "requires", reverse_rows, (z, 32, 0j, x), (4, 2)),
            (ValueError, "local memory", reverse_rows, (z, 1 << 30, 0j, x), (4, None)),
            (ValueError, "it has none", gt.RawKernel("", "axpy"), (), (1, None)),
            (ValueError, "it has .*axpy", gt.RawKernel(SOURCE, "saxpy"), (), (1, None)),
        ]:
            with pytest.raises(error, match=match):
                kernel(*args, global_size=sizes[0], local_size=sizes[1])
    assert not profile.launches


def test_a_raw_kernels_compile_error_shows_the_users_line(native):
    broken = gt.RawKernel(SOURCE.replace("y[i] += a", "y[i] += alpha").replace("\n", "\r\n"), "axpy")
    with pytest.raises(gt.CompileError, match=r"line 7: +if \(i < n\) y\[i\] \+= alpha(.|\n)*undeclared"):
        broken(global_size=1)


def test_a_tracked_value_raises_an_error_that_names_the_kernel(device):
    x = gt.asarray(sample(8), requires_grad=True)
    with pytest.raises(gt.GradientError, match="leaky"):
        leaky(x, 0.5)
    for args in ((put(sample(8)), x), (x[::2], put(sample(4)))):
        with pytest.raises(gt.GradientError, match="axpy"):
            axpy(*args, 1, 4, global_size=4)
    loss = (x * x).sum()
    with gt.no_grad():
        axpy(x, leaky(x, 0.5), 1, 8, global_size=8)
    loss.backward()
    assert_equal(x.grad, 2 * sample(8))


@pytest.mark.parametrize("min_device_size", [0, 1000])
def test_both_kinds_replay(native, min_device_size):
    gt.config.min_device_size = min_device_size
    a = sample(8, np.int8).astype(np.float32)
    x, total, on_host = put(a), gt.zeros(16, np.float32), put(a, "host")
    with gt.CommandBuffer() as commands:
        axpy(total[::2], leaky(x, 0.5), 2, 8, global_size=8)
        leaky(on_host, 0.5, out=on_host)
    x.upload(-a)
    commands.run()
    assert_equal(total[::2], 2 * (leaky_in_numpy(a, 0.5) + leaky_in_numpy(-a, 0.5)))
    assert_equal(on_host, leaky_in_numpy(a, 0.25))


def test_a_typedef_means_what_the_preprocessor_chose(native):
    source = """
    #if 0
    typedef float lane;
    #else
    typedef ushort2 lane;
    #endif
    __kernel void clear(__global lane *x) { *x = 0; }
    """
    clear, x = gt.RawKernel(source, "clear"), put(np.ones(3, np.uint16))
    clear(x, global_size=1)
    assert x.tolist() == [0, 0, 1]
    with pytest.raises(TypeError, match="uint16, not float32"):
        clear(put(np.ones(3, np.float32)), global_size=1)
