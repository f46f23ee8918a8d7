# Every target sets up what it needs: system packages, .venv and the native build.
#
#   make demo [ENGINE=local|spark|dask]
#   make test [ARGS="-k shuffle"]
#   make test-oldest [ARGS="-k pad"]
#   make test-install
#   make soak [MINUTES=20] [SEED=0]
#   make fuzz [SECONDS=600] [TARGETS="jpeg threads"]
#   make lint
#   make docs
#   make dist
#   make bench [WORKLOADS="jpeg table"] [ARGS="--only ours,opencv"]

PYTHON ?= python3
ENGINE ?= local
MINUTES ?= 20
SEED ?= 0
SECONDS ?= 600

BIN := .venv/bin
DONE := .venv/stamps
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Without isolation the build folder is reused, so only changed files are compiled.
INSTALL_PROJECT := $(INSTALL) --no-build-isolation --editable
NATIVE := $(shell find native -type f)
# The install remembers where each module lies, so adding, moving or deleting a source file renames this stamp.
BUILT := $(DONE)/build-$(firstword $(shell (find -L unischema_io -name '*.py'; find native) | sort | cksum))

OLDEST_TESTS := tests/mxnet tests/schema/test_round_trips.py tests/predicates/test_reading.py \
	$(addprefix tests/reading/test_,values.py state.py failures.py plain_parquet.py) \
	tests/cache/test_global_shuffle.py tests/transforms/test_transform_spec.py \
	tests/cluster/test_materialize.py --deselect tests/cluster/test_materialize.py::test_an_overwrite_on_s3

NEEDS_local :=
NEEDS_spark := java $(DONE)/extra-spark
NEEDS_dask := $(DONE)/extra-dask

ifeq ($(origin NEEDS_$(ENGINE)),undefined)
$(error ENGINE is "$(ENGINE)"; use local, spark or dask)
endif

.PHONY: demo test test-oldest test-install soak fuzz docs dist lint bench build java chromium clang
.NOTPARALLEL:

demo: build $(DONE)/extra-demo $(NEEDS_$(ENGINE))
	@$(BIN)/python examples/digits.py --engine $(ENGINE)

test: java chromium build $(DONE)/extra-test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --durations=15 $(ARGS)
	$(if $(ARGS),,$(MAKE) test-oldest)

# MXNet's tests and a quick part of the others, on the oldest dependencies. `test` includes it unless ARGS chooses.
test-oldest: java build $(DONE)/extra-test
	$(BIN)/python -m tests.oldest
	build/venv-mxnet/bin/python -m pytest -W ignore::DeprecationWarning $(OLDEST_TESTS) $(ARGS)

# Runs the blocks of the docs that install or call make, in a clone of the last commit and in new environments.
test-install: $(DONE)/packaging
	$(BIN)/python -m pytest --noconftest --durations=6 tests/installation/check_installs.py $(ARGS)

docs: $(DONE)/extra-docs
	$(BIN)/python scripts/api_reference.py > build/api.md
	mv build/api.md docs/api.md

soak: build $(DONE)/extra-test
	@$(BIN)/python -m soak --minutes $(MINUTES) --seed $(SEED)

fuzz: clang build $(DONE)/extra-fuzz
	@$(BIN)/python -m fuzz --seconds $(SECONDS) $(TARGETS)

# An sdist, and from it a wheel that holds this system's image libraries.
dist: $(DONE)/packaging
	@scripts/system-packages.sh "$(PYTHON)"
	rm -rf dist build/dist
	$(BIN)/python -m build --quiet --outdir build/dist
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/dist/*.whl
	mv build/dist/*.tar.gz dist/

# mypy reads the types of the packages that the tests install.
lint: build $(DONE)/extra-test $(DONE)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(filter %.cpp %.h,$(NATIVE)) fuzz/planted.cpp

bench: java build $(DONE)/extra-bench
	@$(BIN)/python -m benchmarks $(WORKLOADS) $(ARGS)

build: $(BUILT)

java chromium clang:
	@scripts/system-packages.sh "$(PYTHON)" $@

$(DONE)/venv:
	@scripts/system-packages.sh "$(PYTHON)"
	$(PYTHON) -m venv .venv
	$(INSTALL) cmake nanobind ninja scikit-build-core
	@mkdir -p $(DONE) && touch $@

$(BUILT): $(DONE)/venv pyproject.toml $(NATIVE)
	@scripts/system-packages.sh "$(PYTHON)"
	@rm -f $(DONE)/build-*
	$(INSTALL_PROJECT) .
	@touch $@

$(DONE)/packaging: $(DONE)/venv
	$(INSTALL) auditwheel build patchelf pytest pytest-timeout 'cibuildwheel; python_version >= "3.11"'
	@touch $@

$(DONE)/extra-dask: ALSO := distributed
$(DONE)/extra-%: $(DONE)/venv pyproject.toml constraints.txt
	$(INSTALL_PROJECT) ".[$*]" $(ALSO)
	@touch $@
