PYTHON ?= python3
# The version that CI tests. Use `make TORCH=torch ...` for the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test check bench stress

demo: .venv/installed
	$(BIN)/headstart study demo --out runs/demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.peers --peers-python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.peers --peers-python .venv-peers/bin/python --work cartpole
	$(BIN)/python -m benchmarks.floor
	$(BIN)/python -m benchmarks.features

stress: .venv/installed
	$(BIN)/python -m benchmarks.stress

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q '$(TORCH)'
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q '$(TORCH)'
	.venv-peers/bin/pip install -q ale-py opencv-python-headless stable-baselines3 tianshou torchrl
	touch $@
