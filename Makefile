PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := $(addprefix bench-,cluster families filters importing interfaces kills live scale servers soak)

.PHONY: demo test lint bench $(BENCHMARKS)

demo: .venv/.core
	$(BIN)/lshknn demo

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BENCHMARKS): bench-%: .venv/.bench
	$(BIN)/python -m benchmarks.$* $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
