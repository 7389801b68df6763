# Each target first installs what it lacks; tests/tools/setup says what that is.
JOBS ?= $(shell nproc)
BUILD ?= build
CACHE := $(or $(DDPRUN_CACHE),$(HOME)/.cache/ddprun)
SETUP := tests/tools/setup
TORCH_PYTHON := $(CACHE)/torch-2.14.1/bin/python
PYTEST := TEST_BUILD_DIR=$(BUILD) $(CACHE)/tools/bin/pytest -q $(PYTEST_FLAGS)
UNDER_TEST = --launcher $(BUILD)/ddprun --python $(TORCH_PYTHON)
CONFORMANCE = $(TORCH_PYTHON) tests/conformance/run.py $(UNDER_TEST) --jobs 3
FAULTS = $(TORCH_PYTHON) tests/faults/run.py $(UNDER_TEST)
export PATH := $(PATH):/usr/sbin:/sbin
MAKEFLAGS += --no-print-directory

.NOTPARALLEL:
.PHONY: all demo with-standins with-tests sanitized non-unity unit unit-sanitized lint bench dist clean
.PHONY: test test-integration test-conformance test-faults test-slow
.PHONY: test-gpu test-frameworks test-newest-torch test-packaging test-arm

all:
	@$(SETUP) build
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS)
	cmake --build $(BUILD) -j $(JOBS) --target ddprun

demo: all
	@python=$$($(SETUP) demo) && PYTHON_EXEC=$$python docs/examples/demo.sh $(BUILD)/ddprun

with-standins:
	@$(SETUP) build unit
	cmake -S . -B $(BUILD) -DDDPRUN_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) -j $(JOBS) --target ddprun standins

with-tests: with-standins
	cmake --build $(BUILD) -j $(JOBS)

# By Clang, which is quicker at it than GCC. libstdc++ 12 uses what it has itself deprecated.
sanitized:
	@$(SETUP) build unit sanitize
	cmake -S . -B build-sanitize -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=Debug -DCMAKE_UNITY_BUILD=ON \
		-DCMAKE_CXX_FLAGS_DEBUG='-g1 -Wno-deprecated-declarations' -DDDPRUN_TESTS=ON -DDDPRUN_SANITIZE=ON -DDDPRUN_WERROR=ON
	cmake --build build-sanitize -j $(JOBS) --target unit_tests fuzzers simulated_members simulated_blame simulated_month

# Each file alone, so that a missing #include shows.
non-unity:
	$(MAKE) unit BUILD=build-debug CMAKE_FLAGS='-DCMAKE_BUILD_TYPE=Debug -DDDPRUN_WERROR=ON'

unit: with-tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

unit-sanitized: sanitized
	ctest --test-dir build-sanitize -j $(JOBS) --output-on-failure

test: unit test-integration test-conformance test-faults

test-integration: with-standins
	@$(SETUP) test
	$(PYTEST) -n 4 -m 'not frameworks and not packaging and not slow'

test-conformance: all
	@$(SETUP) test
	$(CONFORMANCE)

test-faults: all
	@$(SETUP) test
	$(FAULTS)

test-slow: non-unity with-standins dist test-arm
	@$(SETUP) test slow frameworks
	$(PYTEST) -n 2 -m slow
	$(PYTEST) -m packaging -k 'not pip_compiles'

test-arm: dist
	@$(SETUP) arm
	JOBS=$(JOBS) tests/tools/test-on-arm

test-gpu: all
	$(or $(TEST_CUDA_PYTHON),python3) tests/gpu/run.py $(BUILD)/ddprun

test-frameworks: all
	@$(SETUP) frameworks
	$(PYTEST) -m frameworks

test-newest-torch: TORCH_PYTHON := $(CACHE)/torch-newest/bin/python
test-newest-torch: all
	@$(SETUP) newest-torch
	$(PYTEST) -k newest
	$(CONFORMANCE)
	$(FAULTS)

test-packaging: dist
	@$(SETUP) build test frameworks
	$(PYTEST) -m packaging

lint:
	@$(SETUP) build unit lint
	.ci/lint

bench: with-tests
	@$(SETUP) bench frameworks
	cmake --build $(BUILD) --target simulated_members simulated_blame simulated_month
	$(TORCH_PYTHON) tests/bench/run.py --build $(BUILD) $(BENCH_FLAGS)

dist:
	@$(SETUP) dist
	JOBS=$(JOBS) .ci/dist

clean:
	rm -rf build build-* dist
