PYTHON ?= python3
BIN := .venv/bin
OLDEST_PYTHON := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
# Or each of the tests' many processes would compile what it imports all over again.
export PYTHONDONTWRITEBYTECODE =
# Between them these use every dependency but torch.
OLDEST_TESTS := tests/studies tests/reports tests/analysis/test_analysis.py tests/analysis/test_hang_tables.py \
	$(patsubst %,tests/readers/test_%.py,dask otf2 timings trace_reader) tests/dashboards/test_dashboard_server.py \
	tests/monitor/test_prometheus.py tests/monitor/test_windows.py \
	tests/dashboards/test_dashboard.py::test_from_the_verdict_to_a_zoomed_step_and_back

.PHONY: demo test test-waiting test-install test-oldest test-frameworks test-cuda test-warnings lint pins

demo: .venv/installed
	$(BIN)/tracecorr demo

test: .venv/installed
	$(BIN)/pytest -m "not (alone or waiting or install or frameworks or cuda or last)" -n 2 --dist loadfile
	$(BIN)/pytest -m "alone and not waiting"

test-waiting: .venv/installed
	$(BIN)/pytest -m "waiting and not alone" -n 2 --dist loadfile
	$(BIN)/pytest -m "waiting and alone"

test-install: .venv/installed
	$(BIN)/pytest -m install

test-oldest: .venv-oldest/installed
	TRACECORR_CORPUS= .venv-oldest/bin/pytest -n 2 --dist loadfile $(OLDEST_TESTS)
	.venv-oldest/bin/pytest tests/collectors/test_counters.py -k both_generations

test-frameworks: .venv/installed
	$(BIN)/uv pip install --quiet --compile-bytecode -p .venv -r requirements-frameworks.txt
	$(BIN)/pytest -m frameworks

test-cuda: .venv/installed .venv-cuda/installed .venv-cuda-oldest/installed
	$(BIN)/pytest -m cuda

# After all the others have run with WARNINGS_SEEN naming one file.
test-warnings: .venv/installed
	$(BIN)/pytest -m last

pins: .venv/installed
	for run in sample_traces/*/manifest-*.json; do name=$$(basename $$(dirname $$run)); \
		$(BIN)/tracecorr analyze sample_traces/$$name --json > tests/pins/$$name.json; done

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

# Each dependency at its lower bound, on the oldest Python that we declare if that is installed.
.venv-oldest/installed: .venv/installed
	PYENV_VERSION=$(OLDEST_PYTHON) $(BIN)/uv venv --clear --no-python-downloads -p $(OLDEST_PYTHON) $(@D) \
		|| $(BIN)/uv venv --clear -p $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet -p $(@D) --resolution lowest-direct -e '.[otf2,dask]'
	$(BIN)/uv pip install --quiet -p $(@D) -c requirements-dev.txt pytest pytest-xdist hypothesis playwright
	touch $@

# CUDA builds of torch, for the stand-in GPU: the newest release and the oldest that we declare.
.venv-cuda/installed .venv-cuda-oldest/installed: .venv-%/installed: tests/standin_gpu/requirements-%.txt | .venv/installed
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/uv pip install --quiet --no-cache --compile-bytecode -p $(@D) -r $<
	tests/standin_gpu/run $(@D) true
	touch $@
