PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/installed
	$(BIN)/isotach demo

test: .venv/installed-dev .venv/weights
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DAPPER's own requirements would bring, and pin, a notebook server.
benchmarks: .venv/installed
	$(BIN)/pip install --quiet --editable '.[peers]'
	$(BIN)/pip install --quiet --no-deps dapper==1.7.1 mpl-tools==0.4.1 patlib==0.3.7 struct-tools==0.2.5
	$(BIN)/python benchmarks/run.py

# Without a network this fails, and the test of LPIPS and FID is skipped.
.venv/weights: .venv/installed-dev
	-$(BIN)/python -c 'from isotach.scores.perceptual import Perception; Perception()' && touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
