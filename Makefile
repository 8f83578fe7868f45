# Each target makes its own virtual environment first, with an OpenCL driver from the [cpu] extra.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.ready
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
ON_DRIVER := $(BIN)/python tests/on_driver.py
# Installing compiles no bytecode, since most of PyTorch and SciPy is never imported. What is, is compiled once.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs soak sweep reference test-pocl test-oclgrind test-variants test-floors test-large test-load test-thorough docstring-examples numpy-suite conformance function-list benchmark benchmark-dask benchmark-training clean

$(VENV)/.examples: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[cpu,examples]"
	touch $@

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[cpu,examples,test]"
	touch $@

# Find a patch in a photograph. For your own: make demo ARGS="--image photo.jpg --patch part.png"
demo: $(VENV)/.examples
	$(BIN)/python examples/find_patch.py $(ARGS)

# Everything on the default driver. Then, unless ARGS picks tests, every kernel on PoCL and every GPU shape under
# Oclgrind. Where either of those is not installed it says so, which is a failure only if CI is set.
test: lint docs
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)
ifeq ($(ARGS),)
	$(ON_DRIVER) pocl $(PARALLEL) tests/kernels
	$(ON_DRIVER) oclgrind $(PARALLEL) tests/kernels -k "not cpu-32"
endif

# The comparisons with NumPy again, on a CPU: in a GPU's shapes of kernel, and in the rest of the dtypes.
test-variants: $(READY)
	$(BIN)/python -m pytest -m "variant and not large and not load" $(PARALLEL) $(ARGS)

# The whole suite on PoCL, which compiles several times more slowly.
test-pocl: $(READY)
	CI=1 $(ON_DRIVER) pocl $(PARALLEL) $(ARGS)
	CI=1 $(ON_DRIVER) pocl $(PARALLEL) tests/kernels -m load

# Every kernel under Oclgrind, with the CPU's shapes too, and with both widths of address.
test-oclgrind: $(READY)
	CI=1 KERNEL_TEST_BITS="32 64" $(ON_DRIVER) oclgrind $(PARALLEL) tests/kernels $(ARGS)

# The oldest releases that pyproject.toml allows, around a plain install. First those of [cpu] and [dask], on
# Intel's driver. Then the older pyopencl that will do for a system's driver, on PoCL. PYTHON must be 3.11 or 3.12.
FLOORS := build/floors
FLOOR_TESTS ?= tests/kernels tests/parity/test_every_function.py tests/parity/test_ndarray.py \
	tests/parity/test_views.py tests/unit/test_array_api.py tests/unit/test_pickles.py tests/unit/test_layout.py \
	tests/integration/test_dask.py tests/integration/test_info.py
PYOPENCL_TESTS ?= tests/integration/test_pyopencl.py tests/unit/test_user_kernels.py tests/unit/test_replay.py \
	tests/faults/test_compiler_settings.py
test-floors:
	rm -rf $(FLOORS) build/lib
	$(PYTHON) -m venv $(FLOORS)
	pins=$$($(PYTHON) tests/floors.py cpu dask) && \
		$(FLOORS)/bin/pip install --quiet --no-compile $$pins ".[cpu,dask]" pytest hypothesis tqdm
	$(FLOORS)/bin/python -m pytest $(FLOOR_TESTS) $(ARGS)
	$(FLOORS)/bin/pip install --quiet --no-compile $$($(PYTHON) tests/floors.py)
	CI=1 $(FLOORS)/bin/python tests/on_driver.py pocl $(PYOPENCL_TESTS) $(ARGS)

# Every ufunc over special and random values, with a table of the worst errors. ARGS="f4 c8" picks dtypes.
sweep: $(READY)
	$(BIN)/python tests/sweep.py $(ARGS)

# mypy and import-linter need the installed shape, where backends/ and kernels_cl/ lie inside gputensor/.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lib build/typed
	$(INSTALL) --no-deps --target build/typed .
	cd build/typed && $(BIN)/mypy --config-file ../../pyproject.toml -p gputensor
	cd build/typed && PYTHONPATH=. $(BIN)/lint-imports --config ../../pyproject.toml

# The documentation as a site, in build/site. A broken link fails it.
docs: $(READY)
	$(BIN)/mkdocs build

# 100,000 random programs beside NumPy, in about an hour of processor time. ARGS=--help has options.
soak: $(READY)
	$(BIN)/python tests/soak.py $(ARGS)

# Arrays past 2^31 elements. It needs about 20 GB of device memory.
test-large: $(READY)
	$(BIN)/python -m pytest -m large $(ARGS)

# Long chains, 100,000 iterations, ten times the size, and Ctrl-C at every point. It takes some minutes.
test-load: $(READY)
	$(BIN)/python -m pytest -m load $(ARGS)

# Twenty times the Hypothesis examples, with a fresh seed.
test-thorough: $(READY)
	HYPOTHESIS_PROFILE=thorough $(BIN)/python -m pytest $(PARALLEL) $(ARGS)

# The examples in the installed NumPy's docstrings, under NumPy and under gputensor. ARGS="fft sort" picks some.
docstring-examples: $(READY)
	$(BIN)/python tests/docstring_examples.py $(ARGS)

# NumPy's own tests of its public behaviour, from the installed wheel, under the runner.
numpy-suite: $(READY)
	$(BIN)/python tests/numpy_suite/run.py $(ARGS)

# The Array API standard's own tests, from your checkout of data-apis/array-api-tests with its submodule.
# Every size runs as a kernel. MODULE=numpy gives the baseline. CI=1 stops Hypothesis from timing compiles.
MODULE ?= gputensor
EXAMPLES ?= 20
conformance: $(READY)
	@test -d "$(SUITE)/array-api/src" || { echo "Name a checkout, as in: git clone --recursive" \
		"https://github.com/data-apis/array-api-tests && make conformance SUITE=array-api-tests"; exit 2; }
	$(BIN)/python -m pip install --quiet --requirement "$(SUITE)/requirements.txt"
	cd "$(SUITE)" && CI=1 ARRAY_API_TESTS_MODULE=$(MODULE) GPUTENSOR_MIN_DEVICE_SIZE=0 GPUTENSOR_FALLBACK=allow \
		$(BIN)/python -m pytest --quiet --disable-deadline --derandomize --max-examples $(EXAMPLES) \
		$(if $(filter gputensor,$(MODULE)),--xfails-file="$(CURDIR)/tests/array_api_expected_failures.txt") \
		array_api_tests $(ARGS)

# The reference page that lists which of NumPy's functions run on the device.
function-list: $(READY)
	$(BIN)/python docs/list_functions.py

# The API reference, from the docstrings.
reference: $(READY)
	$(BIN)/python docs/list_names.py

# On a GPU, install CuPy, PyTorch and JAX in the environment first: they are the peers.
benchmark: $(READY)
	$(BIN)/python -m benchmarks

# FFT-heavy Dask graphs on NumPy's chunks and on ours, on a local cluster.
benchmark-dask: $(READY)
	$(BIN)/python -m benchmarks.dask_fft --write $(ARGS)

# Training steps, replayed and not, beside eager PyTorch. On a GPU, that must be a build for CUDA.
benchmark-training: $(READY)
	$(BIN)/python -m benchmarks.training --write $(ARGS)

clean:
	rm -rf $(VENV) build matches.png
