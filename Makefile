PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-waiting test-install test-frameworks test-cuda lint

demo: .venv/installed
	$(BIN)/tracecorr demo

test: .venv/installed
	$(BIN)/pytest -m "not (alone or install or frameworks or cuda)" -n 2 --dist loadfile
	$(BIN)/pytest -m "alone and not waiting"

test-waiting: .venv/installed
	$(BIN)/pytest -m waiting

test-install: .venv/installed
	$(BIN)/pytest -m install

test-frameworks: .venv/installed
	$(BIN)/pip install --quiet -r requirements-frameworks.txt
	$(BIN)/pytest -m frameworks

test-cuda: .venv/installed .venv-cuda/installed .venv-cuda-oldest/installed
	$(BIN)/pytest -m cuda

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

# CUDA builds of torch, for the stand-in GPU: the newest release and the oldest that we declare.
.venv-cuda/installed .venv-cuda-oldest/installed: .venv-%/installed: tests/standin_gpu/requirements-%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	tests/standin_gpu/run $(@D) true
	touch $@
