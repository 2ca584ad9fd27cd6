PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint

demo: .venv/has-base
	$(BIN)/braincad demo

test: .venv/has-dev
	$(BIN)/pytest -q

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/has-base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/has-dev: .venv/has-base
	$(INSTALL) ".[dev]"
	touch $@
