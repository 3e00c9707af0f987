# Each target sets up what it needs in a local virtual environment.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# superglm, the fastest peer at several tasks, needs Python 3.12 or later.
BENCH_PYTHON ?= $(shell for python in $(PYTHON) python3.14 python3.13 python3.12 \
	"$$(pyenv root 2>/dev/null)"/versions/3.1[2-9]*/bin/python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null \
	&& echo $$python && exit; done; echo $(PYTHON))
COMPILED = $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi') setup.py

FRAMEWORKS = .venv-frameworks
FRAMEWORKS_PYTEST = PYTHONPATH=$(CURDIR)/src $(FRAMEWORKS)/bin/python -m pytest

.PHONY: demo test test-frameworks lint bench bench-here bench-frameworks bench-dask sweep sanitize \
	install-check clean
.PRECIOUS: $(VENV)/extra-%

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installs the package in place with one extra, and again whenever compiled source changes.
$(VENV)/extra-%: pyproject.toml $(COMPILED) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/compiled

$(VENV)/compiled: $(COMPILED)
	$(MAKE) $(VENV)/extra-demo

# The frameworks' environment has the same Python, and borrows the modules compiled in place.
# Few of its files are ever imported, so compiling them all to bytecode would only cost time.
$(FRAMEWORKS)/installed: tests/frameworks/requirements.txt | $(BIN)/python
	$(BIN)/python -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

demo: $(VENV)/extra-demo
	$(BIN)/python examples/seattle_rain.py

test: $(VENV)/extra-dev
	$(BIN)/python -m pytest $(ARGS)

test-frameworks: $(VENV)/compiled $(FRAMEWORKS)/installed
	$(FRAMEWORKS_PYTEST) tests/frameworks \
		$(patsubst %,src/cytweedie/compat/%.py,torch jax numpyro pymc) $(ARGS)

lint: $(VENV)/extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter-out setup.py,$(COMPILED))
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# ARGS may choose benchmarks from only one of the two environments.
NONE_CHOSEN_IS_FINE = || [ $$? = 5 ]
bench:
	$(MAKE) bench-here PYTHON=$(BENCH_PYTHON) VENV=.venv-bench
	$(MAKE) bench-frameworks

# Some peers exhaust memory or never return, hence the limits.
bench-here: $(VENV)/extra-bench
	ulimit -v 16000000; timeout 3600 $(BIN)/python -m pytest benchmarks \
		--ignore benchmarks/test_frameworks.py $(ARGS) $(NONE_CHOSEN_IS_FINE)

bench-frameworks: $(VENV)/compiled $(FRAMEWORKS)/installed
	$(FRAMEWORKS_PYTEST) benchmarks/test_frameworks.py $(ARGS) $(NONE_CHOSEN_IS_FINE)

bench-dask: $(VENV)/extra-dev
	$(BIN)/python benchmarks/out_of_core.py $(ARGS)

SWEEP_ROWS ?= 10000000
sweep: $(VENV)/extra-dev
	CYTWEEDIE_SWEEP_ROWS=$(SWEEP_ROWS) $(BIN)/python -m pytest tests/distribution/test_sweep.py $(ARGS)

# Needs gcc. Leaks are not reported, because Python leaves its own at exit. A fork beside a busy
# thread is left out: the child would inherit a held lock in the sanitizer's own allocator.
SANITIZERS = -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
sanitize: $(VENV)/extra-dev
	CFLAGS='$(SANITIZERS)' LDFLAGS='$(SANITIZERS)' $(BIN)/python setup.py --quiet \
		build --force --build-base build/sanitize --build-lib build/sanitize/lib
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(CURDIR)/build/sanitize/lib \
		$(BIN)/python -m pytest tests --capture=sys -k 'not (forked and busy)' $(ARGS)

PYTHONS ?= python3.11 python3.13
install-check:
	.ci/check_install.sh $(PYTHONS)

clean:
	rm -rf build dist src/*.egg-info $(VENV)/extra-* $(VENV)/compiled .venv-bench/extra-*
	find src -name '*.so' -delete
