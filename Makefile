# make PYTHON=/path/to/python builds the trainer against that Python's PyTorch instead of the pinned one.
BUILD ?= build
VENV := $(CURDIR)/.venv/bin
TORCH_PYTHON := $(or $(PYTHON),$(VENV)/python)
TESTED_PYTHON = $(TORCH_PYTHON)
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.hpp' '*.h')
TYPED_PYTHON = $(shell git ls-files --cached --others --exclude-standard '*.py' ':!tests')
# Without cached bytecode, each job of the tests would compile PyTorch's source again.
PYTEST = PYTHONDONTWRITEBYTECODE= AMPSCOPE_BUILD=$(abspath $(BUILD)) AMPSCOPE_PYTHON=$(TESTED_PYTHON) $(VENV)/python -m pytest

# $(call pytest_in_two_passes,ARGUMENTS,MARKERS): two files at a time, and then the tests that need the machine alone.
define pytest_in_two_passes
	@status=0; \
	$(PYTEST) $(1) -m '$(2) not alone' -n 2 --dist loadfile --no-loadscope-reorder || status=1; \
	$(PYTEST) $(1) -m '$(2) alone' || status=1; \
	exit $$status
endef

.PHONY: all demo wheel native-wheel test-wheel test-git-install test check test-slurm test-perfetto test-layouts test-frameworks test-null-device test-other-torch lint format bench gpu-bundle fuzz sanitize setup dev-tools frameworks configure

all: configure
	cmake --build $(BUILD) --target ampscope_programs

setup:
	@scripts/install-system-packages
ifndef PYTHON
	@scripts/install-python-packages requirements.txt "PyTorch 2.11.0 and its CUDA libraries (about 2.7 GB)"
endif

dev-tools: setup
	@scripts/install-python-packages requirements-dev.txt "the test and lint tools (about 100 MB)"

frameworks: setup
ifndef PYTHON
	@scripts/install-python-packages requirements-frameworks.txt "the training frameworks and torchvision (about 160 MB)"
endif

configure: setup
	@cmake --preset default -B $(BUILD) -DAMPSCOPE_PYTHON="$(TORCH_PYTHON)" --log-level=NOTICE

demo: all
	scripts/demo $(BUILD)

test: dev-tools frameworks configure
	@scripts/install-system-packages --for-tests
	@scripts/install-nsys
	@scripts/install-prometheus
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure -j 2
	$(call pytest_in_two_passes)

# All that needs no PyTorch. A test that asks for PyTorch's Python without saying so gets `false`, and fails.
check: TESTED_PYTHON = false
check: dev-tools configure
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure -j 2
	$(call pytest_in_two_passes,tests/system tests/inputs tests/benchmarks,not pytorch and)

# Every layout on 2 and on 4 ranks, on Gloo and on the null device. `make test` runs each on one number of ranks.
test-layouts: dev-tools frameworks configure
	cmake --build $(BUILD)
	AMPSCOPE_ALL_LAYOUTS=1 $(PYTEST) tests/jobs/parallel

# Every row of docs/frameworks/tested.md, faults planted in each framework, and the recipe for Ray, which needs root.
test-frameworks: dev-tools frameworks configure
	@scripts/install-system-packages --for-tests
	@scripts/install-python-packages requirements-ray.txt "Ray (about 80 MB)"
	cmake --build $(BUILD)
	AMPSCOPE_ALL_FRAMEWORKS=1 $(PYTEST) tests/jobs/frameworks

# The batch scripts of docs/clusters.md, under Slurm's daemons in two network namespaces. Needs root.
test-slurm: dev-tools all
	@scripts/install-system-packages --for-tests
	slurm=$$(scripts/unpack-slurm) && AMPSCOPE_SLURM=$$slurm $(PYTEST) tests/system/clusters/test_slurm.py

# Opens what `ampscope export` writes in Perfetto.
test-perfetto: dev-tools all
	@scripts/install-system-packages --for-tests
	@scripts/install-python-packages requirements-perfetto.txt "a build of Perfetto (about 15 MB)"
	AMPSCOPE_TEST_PERFETTO=1 $(PYTEST) tests/system/clusters/test_perfetto.py

# Every check of tests/gpu/run, without a GPU.
test-null-device: gpu-bundle frameworks
	cmake --build $(BUILD) --target null_device_arithmetic
	rm -rf $(BUILD)/null-device-results
	AMPSCOPE_BUILD=$(abspath $(BUILD)) $(TORCH_PYTHON) tests/gpu/run --null-device -o $(BUILD)/null-device-results

# The oldest and the newest release of PyTorch that we claim. Each gets an environment of its own (about 3 GB).
OLDEST_TORCH ?= 2.5.1
NEWEST_TORCH ?= 2.16.0
TORCHES ?= $(abspath $(BUILD))
$(TORCHES)/torch-%/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile torch==$* numpy cloudpickle
	touch $@

# The hook's tests on the oldest. On the newest also the trainer's build, and the tests on the null device.
NEWEST_BUILD = $(abspath $(BUILD))-torch-$(NEWEST_TORCH)
test-other-torch: dev-tools all $(TORCHES)/torch-$(OLDEST_TORCH)/installed $(TORCHES)/torch-$(NEWEST_TORCH)/installed
	AMPSCOPE_BUILD=$(abspath $(BUILD)) AMPSCOPE_PYTHON=$(TORCHES)/torch-$(OLDEST_TORCH)/bin/python \
	  $(VENV)/python -m pytest tests/jobs/hook tests/jobs/run_time
	cmake --preset default -B $(NEWEST_BUILD) --log-level=NOTICE \
	  -DAMPSCOPE_PYTHON=$(TORCHES)/torch-$(NEWEST_TORCH)/bin/python \
	  -DAMPSCOPE_NVIDIA_HEADERS=$$(sed -n 's/^AMPSCOPE_NVIDIA_HEADERS:PATH=//p' $(BUILD)/CMakeCache.txt)
	cmake --build $(NEWEST_BUILD) --target ampscope_programs trainer_nccl null_device_arithmetic
	AMPSCOPE_BUILD=$(NEWEST_BUILD) AMPSCOPE_PYTHON=$(TORCHES)/torch-$(NEWEST_TORCH)/bin/python \
	  $(VENV)/python -m pytest tests/jobs/hook tests/jobs/run_time tests/jobs/trainer/test_null_device.py

# For any x86-64 Linux with glibc 2.28 or later.
DIST ?= dist
wheel:
	scripts/build-wheel $(DIST)

# Builds that wheel, and runs it where there is nothing but glibc 2.28 and the C++ runtime of GCC 8.
test-wheel: dev-tools
	AMPSCOPE_INSTALL_FROM=wheel $(PYTEST) tests/system/packaging/test_wheel.py \
	  tests/system/packaging/test_old_system.py

# For machines like this one. The compiler and flags are those of $(BUILD), so the compiler cache serves both.
LIKE_BUILD = CXX="$${CXX:-c++}" SKBUILD_CMAKE_DEFINE=AMPSCOPE_WERROR=ON
native-wheel: dev-tools
	$(LIKE_BUILD) $(VENV)/pip wheel --quiet --no-build-isolation --no-deps -w $(DIST) .

# Installs the last commit as a user would, with pip fetching the build's requirements.
test-git-install: dev-tools
	$(LIKE_BUILD) AMPSCOPE_INSTALL_FROM=git $(PYTEST) tests/system/packaging/test_wheel.py \
	  tests/system/packaging/test_missing_requirements.py

lint: dev-tools configure
	@$(VENV)/clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy $(TYPED_PYTHON)
	$(VENV)/python scripts/tidy.py $(VENV)/clang-tidy $(BUILD)

format: dev-tools
	@$(VENV)/clang-format -i $(SOURCES)
	$(VENV)/ruff check --fix-only --quiet .
	$(VENV)/ruff format --quiet .

sanitize: setup
	cmake --preset sanitize && cmake --build --preset sanitize && ctest --preset sanitize

# FUZZ="--seconds 600 --reader kineto" changes what runs, and FUZZ_CXX names a Clang of your own.
fuzz: dev-tools configure
ifndef FUZZ_CXX
	@scripts/install-system-packages --for-fuzzing
endif
	cmake --build $(BUILD) --target ampscope
	CXX=$(or $(FUZZ_CXX),clang++-19) cmake --preset fuzz --log-level=NOTICE && cmake --build build-fuzz --target fuzz_readers
	AMPSCOPE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(VENV)/python tests/inputs/import/fuzz/run.py $(FUZZ)

# Runs every tests/benchmarks/bench_*.py, or only bench_$(ONLY).py.
bench: dev-tools configure
	@scripts/install-system-packages --for-tests --and-benchmarks
	@scripts/install-nsys
	cmake --build $(BUILD)
	@status=0; for script in tests/benchmarks/bench_$(or $(ONLY),*).py; do \
	  AMPSCOPE_BUILD=$(abspath $(BUILD)) AMPSCOPE_PYTHON=$(TORCH_PYTHON) PYTHONPATH=tests \
	    $(VENV)/python $$script || status=1; \
	done; exit $$status

# What travels to a GPU host, for tests/gpu/run.
gpu-bundle: all
	@tests/gpu/prepare $(BUILD)
