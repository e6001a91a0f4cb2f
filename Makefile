PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Two processes whose BLAS threads spin on the same cores would take ten times as long.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test test-all lint bench

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: $(VENV)/.group-test
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.group-test
	$(PYTEST)

lint: $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

bench: $(VENV)/.group-peers
	$(BIN)/python -m benchmarks

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.group-%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
