PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
# One more than there are cores, since many tests wait for a process or a server.
WORKERS = $(shell $(BIN)/python -c 'import os; print(min((os.cpu_count() or 1) + 1, 12))')

.PHONY: demo example test test-integration lint benchmark lock

demo: $(VENV)/base.installed
	$(BIN)/ragtrace demo

# Needs PostgreSQL with pgvector: see examples/assistant/README.md.
example: $(VENV)/base.installed
	$(BIN)/python -m pip install --quiet --constraint requirements/full.txt sqlalchemy "psycopg[binary]"
	$(BIN)/python examples/assistant/run.py

test: $(VENV)/test.installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n $(WORKERS) --dist worksteal --ignore tests/integration

# Real frameworks, models, Jaeger, Node.js and a browser: see docs/development.md.
# A file's tests share their servers and models, so they stay on one worker.
test-integration: $(VENV)/full.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/integration

lint: $(VENV)/full.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/test.installed
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ragtrace needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --requirement $<
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# Needs uv. GPU libraries are left out, so that each build of torch brings its own.
lock:
	$(LOCK) --all-extras --group build --group test --group lint --group integration --output-file requirements/full.txt
	grep -vE '^(nvidia-|cuda-|triton)' requirements/full.txt > requirements/full.tmp && mv requirements/full.tmp requirements/full.txt
	$(LOCK) --group build --group test --constraints requirements/full.txt --output-file requirements/test.txt
	$(LOCK) --group build --constraints requirements/full.txt --output-file requirements/base.txt
