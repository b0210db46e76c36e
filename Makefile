PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-install test-frameworks lint

demo: .venv/installed
	$(BIN)/tracecorr demo

test: .venv/installed
	$(BIN)/pytest -m "not (alone or install or frameworks)" -n 2 --dist loadfile
	$(BIN)/pytest -m alone

test-install: .venv/installed
	$(BIN)/pytest -m install

test-frameworks: .venv/installed
	$(BIN)/pip install --quiet -r requirements-frameworks.txt
	$(BIN)/pytest -m frameworks

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@
