PYTHON ?= python3
OLDEST ?= .oldest
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test install package oldest

demo: install
	$(BIN)/gspen demo

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

package:
	PYTHON=$(PYTHON) tests/package.sh

oldest:
	PYTHON=$(PYTHON) tests/oldest.sh "$(OLDEST)"

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@
