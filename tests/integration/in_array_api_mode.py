"""SciPy and scikit-learn in their Array API modes, as run by `test_array_api_modes.py`.

Every case runs on small arrays, which compiles nothing. Some run again as kernels, counting the downloads.
"""

import numpy as np
import pytest
import scipy.fft
import sklearn
from scipy import special, stats
from sklearn import decomposition, linear_model, metrics, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.externals.array_api_extra import at
from sklearn.kernel_approximation import Nystroem
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from support import make_device

import gputensor as gt


def data(rows):
    """Correlated features, a target, three classes, and two positive samples."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, 5)) @ rng.standard_normal((5, 5)) + 1
    y = x @ rng.standard_normal(5) + rng.standard_normal(rows)
    u, v = rng.uniform(0.1, 0.9, (2, rows))
    return {"x": x, "y": y, "labels": np.digitize(y, np.quantile(y, [0.3, 0.7])), "u": u, "v": v}


def transformed(estimator):
    return lambda x: sklearn.clone(estimator).fit_transform(x)


def predicted(estimator):
    return lambda x, y: sklearn.clone(estimator).fit(x, y).predict(x)


def classified(estimator):
    return lambda x, labels: sklearn.clone(estimator).fit(x, labels).decision_function(x)


def of_one(function):
    return lambda u: function(u)


def of_two(function):
    return lambda u, v: function(u, v)


ONE_SAMPLE = """circmean describe differential_entropy entropy false_discovery_control gmean gstd hmean iqr
jarque_bera kstat kurtosis lmoment median_abs_deviation mode normaltest rankdata sem skew tmean tvar variation
wilcoxon zscore"""
TWO_SAMPLES = """ansari bartlett brunnermunzel cramervonmises_2samp f_oneway fligner kruskal levene
mannwhitneyu mood pearsonr spearmanrho ttest_ind ttest_rel zmap"""

#: Each takes the arrays of `data` that its parameters name.
CASES = {
    **{name: of_one(getattr(stats, name)) for name in ONE_SAMPLE.split()},
    **{name: of_two(getattr(stats, name)) for name in TWO_SAMPLES.split()},
    "wilcoxon, corrected": lambda u, v: stats.wilcoxon(u, v, "pratt", True, method="asymptotic"),
    "quantile": lambda x: stats.quantile(x, 0.3),
    "special": lambda u: (special.gammaln(u), special.digamma(u), special.xlogy(2, u), special.ndtri(u)),
    "special, without kernels": lambda u: (special.j0(u), special.zeta(u + 1), special.sinc(u)),
    "softmax": lambda x: (special.logsumexp(x, axis=1), special.softmax(x, axis=0)),
    "fft": lambda u: (scipy.fft.rfft(u), scipy.fft.fftfreq(8, xp=u.__array_namespace__())),
    "PCA": transformed(decomposition.PCA(3)),
    "PCA, full": transformed(decomposition.PCA(3, svd_solver="full")),
    "PCA, randomized": transformed(
        decomposition.PCA(2, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0)
    ),
    **{
        name: transformed(getattr(preprocessing, name)())
        for name in ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "Normalizer", "PolynomialFeatures")
    },
    "Nystroem": transformed(Nystroem(n_components=10, random_state=0)),
    "Ridge": predicted(linear_model.Ridge(solver="svd")),
    "RidgeCV": predicted(linear_model.RidgeCV()),
    "pipeline": predicted(make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge(solver="svd"))),
    "RidgeClassifier": classified(linear_model.RidgeClassifier(solver="svd")),
    "LogisticRegression": classified(linear_model.LogisticRegression(C=0.01, tol=1e-10)),
    "LinearDiscriminantAnalysis": classified(LinearDiscriminantAnalysis()),
    "GaussianNB": lambda x, labels: GaussianNB().fit(x, labels).predict_proba(x),
    "GaussianMixture": lambda x: GaussianMixture(2, init_params="random", random_state=0).fit(x).means_,
    "LabelEncoder": lambda labels: preprocessing.LabelEncoder().fit_transform(7 - 5 * labels),
    "train_test_split": lambda x, y: train_test_split(x, y, random_state=0),
    "cross_val_score": lambda x, y: list(
        cross_val_score(linear_model.Ridge(solver="svd"), x, y, cv=2).tolist()
    ),
    "regression metrics": lambda u, v: (metrics.r2_score(u, v), metrics.mean_squared_error(u, v)),
    "f1_score": lambda labels: metrics.f1_score(labels, labels[::-1], average=None),
    "roc_curve": lambda labels, u: metrics.roc_curve(labels % 2, u),
    "log_loss": lambda labels, u: metrics.log_loss(labels % 2, u),
    "rbf_kernel": lambda x: metrics.pairwise.rbf_kernel(x, x[:4]),
}
AS_KERNELS = ["sem", "special", "PCA, full", "Ridge", "LinearDiscriminantAnalysis"]


@pytest.fixture(autouse=True)
def _array_api_dispatch():
    gt.config.fallback, gt.config.min_device_size = "allow", 1 << 12
    with sklearn.config_context(array_api_dispatch=True):
        yield


def leaves(result):
    if hasattr(result, "pvalue"):
        return [result.statistic, result.pvalue]
    return (
        [each for item in result for each in leaves(item)] if isinstance(result, (tuple, list)) else [result]
    )


def check(case, rows, device):
    """Compare a case with NumPy's run of it. Returns its profile, and the size of its operands."""
    code, arrays = case.__code__, data(rows)
    arrays = [arrays[name] for name in code.co_varnames[: code.co_argcount]]
    with gt.use_device(device), gt.profile() as profile:
        results = leaves(case(*map(gt.asarray, arrays)))
        gt.synchronize(results)
    for got, want in zip(results, leaves(case(*arrays)), strict=True):
        if isinstance(want, np.ndarray) and want.ndim:
            assert (type(got), got.device, got.dtype) == (gt.TensorBuffer, device, want.dtype)
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-8)
    return profile, sum(each.nbytes for each in arrays)


@pytest.mark.parametrize("name", CASES)
def test_answers_are_numpys(name):
    check(CASES[name], 60, make_device("native"))


@pytest.mark.parametrize("name", AS_KERNELS)
def test_data_stays_on_the_device(name):
    """On a device that does not share the host's memory, so that every move to the host is counted."""
    native = make_device("native")
    profile, nbytes = check(
        CASES[name], 20_000, native if native.kind == "gpu" else make_device("gpu-shaped")
    )
    assert profile.launches > 0
    assert profile.bytes_to_host < nbytes / 100


def test_a_special_function_without_a_kernel_is_a_recorded_fallback():
    with gt.profile() as profile:
        result = special.stdtr(3, gt.ones(2, np.float32, device="host"))
    assert (profile.fallbacks, result.device, result.dtype) == (["stdtr"], "host", np.float32)


def test_only_functional_updates_may_replace_a_scalar():
    gt.config.min_device_size = 0
    total = gt.asarray([1.0, 2.0]).sum()
    twice = total * 2
    assert float(total) == 3
    assert (float(at(total)[...].add(1)), float(twice)) == (4, 6)
    with pytest.raises(TypeError, match="scalar"):
        total[...] = 0
