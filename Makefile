PYTHON ?= python3
BIN := .venv/bin
# real_model.py needs a model to be named, and tau_writes.py a file of recorded runs.
BENCHMARKS := $(filter-out benchmarks/real_model.py benchmarks/tau_writes.py,$(wildcard benchmarks/[a-z]*.py))

.PHONY: setup demo test lint bench

setup: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
	  { echo "Surestep needs Python 3.11 or later: install it, or name it with make PYTHON=python3.13."; exit 1; }
	@command -v node >/dev/null || { echo "Surestep needs Node.js for CDK: install Node 22 or later."; exit 1; }
	@echo "Installing Surestep, Strands, CDK, moto and the test tools into .venv."
	@echo "This is done once, and usually takes two or three minutes."
	@$(PYTHON) -m venv .venv
	@$(BIN)/python cli/install.py
	@touch $@

# DBOS and the Lambda durable SDK, for benchmarks/rivals.py and its tests alone.
.venv/rivals: benchmarks/_rivals/requirements.txt .venv/installed
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

demo: setup
	@$(BIN)/surestep demo

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/rivals
	@set -e; for script in $(BENCHMARKS); do echo "## $$script"; $(BIN)/python $$script; done
