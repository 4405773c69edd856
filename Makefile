PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmarks gpu-check

demo: .venv/installed
	$(BIN)/isotach demo

test: .venv/installed-dev .venv/weights
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build

# DAPPER's own requirements would bring, and pin, a notebook server.
benchmarks: .venv/installed
	$(BIN)/pip install --quiet --editable '.[peers]'
	$(BIN)/pip install --quiet --no-deps dapper==1.7.1 mpl-tools==0.4.1 patlib==0.3.7 struct-tools==0.2.5
	$(BIN)/python benchmarks/run.py

# The tests that take a GPU, with the demo beside them; then the GPU's table in docs/performance.md.
gpu-check: .venv/installed-dev
	$(BIN)/python -c 'import torch; print(torch.cuda.get_device_name())'
	$(BIN)/isotach demo trainer=gpu & demo=$$!; \
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 4 --dist worksteal -k cuda; tests=$$?; \
	wait $$demo && exit $$tests
	$(BIN)/python benchmarks/run.py gpu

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
