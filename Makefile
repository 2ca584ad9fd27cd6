PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint docs

demo: .venv/has-base
	$(BIN)/braincad demo

# Many tests start Python anew, and without bytecode each would compile braincad again.
test: .venv/has-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q --numprocesses auto --maxprocesses 4

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

.venv/has-base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/has-dev: .venv/has-base
	$(INSTALL) ".[dev]"
	touch $@

.venv/has-docs: .venv/has-base
	$(INSTALL) ".[docs]"
	touch $@
