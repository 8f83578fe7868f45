# Each target makes its own virtual environment first, with an OpenCL driver from the [cpu] extra, and compiles
# what has changed in the engine. That needs a C compiler and Python's headers.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.ready
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
ON_DRIVER := $(BIN)/python tests/on_driver.py
# Installing compiles no bytecode, since most of PyTorch and SciPy is never imported. What is, is compiled once.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
BUILD_ENGINE := $(BIN)/python setup.py --quiet build_ext --inplace
# Copies the sources, with their times, into a folder. What was compiled in that folder's own build/ stays.
COPY_SOURCES = mkdir -p $(1) && find $(1) -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} + && \
	tar -c --exclude '*.so' --exclude __pycache__ Makefile *.md *.in *.py *.toml *.yml \
		gputensor backends kernels_cl tests docs benchmarks examples | tar -x -C $(1)

.PHONY: demo engine test test-sanitized lint docs soak sweep reference test-pocl test-oclgrind test-rusticl wheel test-variants test-floors test-large test-load test-thorough docstring-examples numpy-suite scipy-suite conformance function-list benchmark benchmark-dask benchmark-training clean

$(VENV)/.examples: EXTRAS := cpu,examples
$(READY): EXTRAS := cpu,examples,test
# The tools that build the engine stay in the environment, so that a later build compiles only what has changed.
$(VENV)/.examples $(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python tests/floors.py --build --or-later | xargs $(INSTALL)
	$(INSTALL) --no-build-isolation --editable ".[$(EXTRAS)]"
	touch $@

# Find a patch in a photograph. For your own: make demo ARGS="--image photo.jpg --patch part.png"
demo: $(VENV)/.examples
	$(BUILD_ENGINE)
	$(BIN)/python examples/find_patch.py $(ARGS)

# Compiles what an edit to a .pyx, .pxd or .h file has changed.
engine: $(READY)
	$(BUILD_ENGINE)

# Everything on the default driver. Then, unless ARGS picks tests, every kernel on PoCL and every GPU shape under
# Oclgrind. Where either of those is not installed it says so, which is a failure only if CI is set.
test: engine lint docs
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)
ifeq ($(ARGS),)
	$(ON_DRIVER) pocl $(PARALLEL) tests/kernels
	$(ON_DRIVER) oclgrind $(PARALLEL) tests/kernels -k "not cpu-32"
endif
	@echo "make test: passed"

# The suite and some random programs, on a copy whose engine is built by GCC with AddressSanitizer and UBSan.
# ARGS picks tests, and SOAK has the options of tests/soak.py. Free lists would hide a use after free, so there
# are none. Python itself leaks at exit, so leaks are not reported. The C++ library is loaded early because
# AddressSanitizer must find it before pyopencl throws. Reports go to files, since pytest captures stderr.
SANITIZED := $(abspath build/sanitized)
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=undefined
SOAK ?= --programs 5000
ON_SANITIZERS = PYTHONPATH=$(SANITIZED) PYTHONMALLOC=malloc \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:log_path=$(SANITIZED)/report \
	UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1:log_path=$(SANITIZED)/report $(BIN)/python
test-sanitized: $(READY)
	$(call COPY_SOURCES,$(SANITIZED))
	cd $(SANITIZED) && CC="$(CC)" LDFLAGS="$(SANITIZERS)" \
		CFLAGS="-O1 -g -fno-omit-frame-pointer -fno-wrapv -DCYTHON_USE_FREELISTS=0 $(SANITIZERS)" $(BUILD_ENGINE)
	cd $(SANITIZED) || exit; status=0; \
		$(ON_SANITIZERS) -m pytest $(PARALLEL) $(ARGS) || status=1; \
		$(ON_SANITIZERS) tests/soak.py $(SOAK) || status=1; \
		for report in $$(grep -ls -e ERROR: -e "runtime error:" report.*); do cat $$report; status=1; done; \
		exit $$status

# The comparisons with NumPy again, on a CPU: in a GPU's shapes of kernel, and in the rest of the dtypes.
test-variants: engine
	$(BIN)/python -m pytest -m "variant and not large and not load" $(PARALLEL) $(ARGS)

# The whole suite on PoCL, which compiles several times more slowly.
test-pocl: engine
	CI=1 $(ON_DRIVER) pocl $(PARALLEL) $(ARGS)
	CI=1 $(ON_DRIVER) pocl $(PARALLEL) tests/kernels -m load

# Every kernel under Oclgrind, with the CPU's shapes too, and with both widths of address.
test-oclgrind: engine
	CI=1 KERNEL_TEST_BITS="32 64" $(ON_DRIVER) oclgrind $(PARALLEL) tests/kernels $(ARGS)

# The self-check on Mesa's rusticl, which has no float64. RUSTICL_ENABLE picks a GPU's driver instead of llvmpipe.
test-rusticl: engine
	CI=1 $(ON_DRIVER) rusticl --check

# The oldest releases that pyproject.toml allows, around a plain install of a copy. First the whole suite, with those of
# [cpu], [dask] and [scipy], on Intel's driver. Then the older pyopencl that will do for a system's driver, on PoCL.
# Those runs have an engine built against the newest NumPy. Last, the oldest tools that may build it do so.
# PYTHON must be 3.11 or 3.12.
FLOORS := $(abspath build/floors)
ON_FLOORS := cd $(FLOORS)/source && CI=1 $(FLOORS)/bin/python
INSTALL_FLOORS := $(FLOORS)/bin/python -m pip install --quiet --no-compile
PYOPENCL_TESTS ?= tests/integration/test_pyopencl.py tests/unit/test_user_kernels.py tests/unit/test_replay.py \
	tests/faults/test_compiler_settings.py
test-floors:
	rm -rf $(FLOORS)
	$(PYTHON) -m venv $(FLOORS)
	$(call COPY_SOURCES,$(FLOORS)/source)
	pins=$$($(PYTHON) tests/floors.py cpu dask scipy) && \
		$(INSTALL_FLOORS) $$pins "$(FLOORS)/source[cpu,examples,test]"
	$(ON_FLOORS) -m pytest $(PARALLEL) $(ARGS)
	$(INSTALL_FLOORS) $$($(PYTHON) tests/floors.py)
	$(ON_FLOORS) tests/on_driver.py pocl $(PYOPENCL_TESTS) $(ARGS)
	rm -rf $(FLOORS)/source/build
	$(INSTALL_FLOORS) $$($(PYTHON) tests/floors.py --build)
	$(INSTALL_FLOORS) --no-build-isolation --no-deps $(FLOORS)/source
	$(ON_FLOORS) tests/on_driver.py pocl tests/unit/test_tensor_buffer.py $(ARGS)
	@echo "make test-floors: passed"

# A manylinux wheel for this Python, in dist/. It is then installed and used with no compiler on the path.
WHEEL := $(abspath build/wheel)
WITH_WHEEL := PATH=$(WHEEL)/user/bin python -P
wheel:
	rm -rf $(WHEEL)/plain $(WHEEL)/repaired $(WHEEL)/user
	$(PYTHON) -m venv $(WHEEL)/tools
	$(WHEEL)/tools/bin/pip install --quiet --no-compile auditwheel patchelf
	$(call COPY_SOURCES,$(WHEEL)/source)
	rm -rf $(WHEEL)/source/build/lib.*
	$(WHEEL)/tools/bin/pip wheel --quiet --no-deps --wheel-dir $(WHEEL)/plain $(WHEEL)/source
	PATH="$(WHEEL)/tools/bin:$$PATH" auditwheel repair --wheel-dir $(WHEEL)/repaired $(WHEEL)/plain/*.whl
	$(PYTHON) -m venv $(WHEEL)/user
	$(WITH_WHEEL) -m pip install --quiet --no-compile --only-binary :all: "$$(ls $(WHEEL)/repaired/*.whl)[cpu,examples]"
	cd $(WHEEL) && GPUTENSOR_DEVICE=opencl $(WITH_WHEEL) $(CURDIR)/examples/find_patch.py
	mkdir -p dist && cp $(WHEEL)/repaired/*.whl dist

# Every ufunc over special and random values, with a table of the worst errors. ARGS="f4 c8" picks dtypes.
sweep: engine
	$(BIN)/python tests/sweep.py $(ARGS)

# mypy, stubtest and import-linter need the installed shape, where backends/ and kernels_cl/ lie inside gputensor/.
TYPED := build/typed
lint: engine
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint gputensor/engine/*.pyx gputensor/engine/*.pxd
	rm -rf $(TYPED)/gputensor && mkdir -p $(TYPED)
	cp -Rp gputensor $(TYPED) && cp -Rp backends kernels_cl $(TYPED)/gputensor
	cd $(TYPED) && $(BIN)/mypy --config-file ../../pyproject.toml -p gputensor
	cd $(TYPED) && $(BIN)/python -m mypy.stubtest --mypy-config-file ../../pyproject.toml \
		--allowlist ../../tests/stubtest_allowlist.txt $(subst /,.,$(basename $(wildcard gputensor/engine/*.pyx)))
	cd $(TYPED) && PYTHONPATH=. $(BIN)/lint-imports --config ../../pyproject.toml

# The documentation as a site, in build/site. A broken link fails it.
docs: $(READY)
	$(BIN)/mkdocs build

# 100,000 random programs beside NumPy, in about an hour of processor time. ARGS=--help has options.
soak: engine
	$(BIN)/python tests/soak.py $(ARGS)

# Arrays past 2^31 elements. It needs about 20 GB of device memory.
test-large: engine
	$(BIN)/python -m pytest -m large $(ARGS)

# Long chains, 100,000 iterations, ten times the size, and Ctrl-C at every point. It takes some minutes.
test-load: engine
	$(BIN)/python -m pytest -m load $(ARGS)

# Twenty times the Hypothesis examples, with a fresh seed.
test-thorough: engine
	HYPOTHESIS_PROFILE=thorough $(BIN)/python -m pytest $(PARALLEL) $(ARGS)

# The examples in the installed NumPy's docstrings, under NumPy and under gputensor. ARGS="fft sort" picks some.
docstring-examples: $(READY)
	$(BIN)/python tests/docstring_examples.py $(ARGS)

# NumPy's own tests of its public behaviour, from the installed wheel, under the runner.
numpy-suite: engine
	$(BIN)/python tests/numpy_suite/run.py $(ARGS)

# SciPy's own tests of what gputensor.scipy has, from the installed wheel, with every size on the device.
scipy-suite: engine
	$(BIN)/python tests/scipy_suite/run.py $(ARGS)

# The Array API standard's own tests, from your checkout of data-apis/array-api-tests with its submodule.
# Every size runs as a kernel. MODULE=numpy gives the baseline. CI=1 stops Hypothesis from timing compiles.
MODULE ?= gputensor
EXAMPLES ?= 20
conformance: engine
	@test -d "$(SUITE)/array-api/src" || { echo "Name a checkout, as in: git clone --recursive" \
		"https://github.com/data-apis/array-api-tests && make conformance SUITE=array-api-tests"; exit 2; }
	$(BIN)/python -m pip install --quiet --requirement "$(SUITE)/requirements.txt"
	cd "$(SUITE)" && CI=1 ARRAY_API_TESTS_MODULE=$(MODULE) GPUTENSOR_MIN_DEVICE_SIZE=0 GPUTENSOR_FALLBACK=allow \
		$(BIN)/python -m pytest --quiet --disable-deadline --derandomize --max-examples $(EXAMPLES) \
		$(if $(filter gputensor,$(MODULE)),--xfails-file="$(CURDIR)/tests/array_api_expected_failures.txt") \
		array_api_tests $(ARGS)

# The reference page that lists which of NumPy's functions run on the device.
function-list: engine
	$(BIN)/python docs/list_functions.py

# The API reference, from the docstrings.
reference: engine
	$(BIN)/python docs/list_names.py

# On a GPU, install CuPy, PyTorch and JAX in the environment first: they are the peers.
benchmark: engine
	$(BIN)/python -m benchmarks

# FFT-heavy Dask graphs on NumPy's chunks and on ours, on a local cluster.
benchmark-dask: engine
	$(BIN)/python -m benchmarks.dask_fft --write $(ARGS)

# Training steps, replayed and not, beside eager PyTorch. On a GPU, that must be a build for CUDA.
benchmark-training: engine
	$(BIN)/python -m benchmarks.training --write $(ARGS)

clean:
	rm -rf $(VENV) build matches.png gputensor/engine/*.so
