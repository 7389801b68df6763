# Each target first installs what it lacks; tests/tools/setup says what that is.
JOBS ?= $(shell nproc)
BUILD ?= build
CACHE := $(or $(DDPRUN_CACHE),$(HOME)/.cache/ddprun)
SETUP := tests/tools/setup
TORCH_PYTHON := $(CACHE)/torch-2.14.1/bin/python
PYTEST := TEST_BUILD_DIR=$(BUILD) $(CACHE)/tools/bin/pytest -q $(PYTEST_FLAGS)
define suites
$(TORCH_PYTHON) tests/conformance/run.py --launcher $(BUILD)/ddprun --python $(TORCH_PYTHON) --jobs 3
$(TORCH_PYTHON) tests/faults/run.py --launcher $(BUILD)/ddprun --python $(TORCH_PYTHON)
endef
export PATH := $(PATH):/usr/sbin:/sbin
MAKEFLAGS += --no-print-directory

.PHONY: all demo unit test test-slow test-gpu test-frameworks test-newest-torch test-packaging lint bench dist clean with-tests

all:
	@$(SETUP) build
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS)
	cmake --build $(BUILD) -j $(JOBS) --target ddprun

demo: all
	@python=$$($(SETUP) demo) && PYTHON_EXEC=$$python docs/examples/demo.sh $(BUILD)/ddprun

with-tests:
	@$(SETUP) build unit
	cmake -S . -B $(BUILD) -DDDPRUN_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) -j $(JOBS)

unit: with-tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

test: unit
	@$(SETUP) test
	$(PYTEST) -n 4 -m 'not frameworks and not packaging and not slow'
	$(suites)

test-slow: with-tests
	@$(SETUP) test
	$(PYTEST) -n 2 -m slow

test-gpu: with-tests
	@$(SETUP) test
	$(PYTEST) -m gpu

test-frameworks: all
	@$(SETUP) frameworks
	$(PYTEST) -m frameworks

test-newest-torch: TORCH_PYTHON := $(CACHE)/torch-newest/bin/python
test-newest-torch: all
	@$(SETUP) newest-torch
	$(PYTEST) -k newest
	$(suites)

test-packaging: dist
	@$(SETUP) build test
	$(PYTEST) -m packaging

lint:
	@$(SETUP) build unit lint
	.ci/lint

bench: with-tests
	@$(SETUP) bench
	cmake --build $(BUILD) --target simulated_members
	$(TORCH_PYTHON) tests/bench/run.py --build $(BUILD) $(BENCH_FLAGS)

dist:
	@$(SETUP) dist
	.ci/dist

clean:
	rm -rf build build-* dist
