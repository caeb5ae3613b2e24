PYTHON ?= python3
# The version that CI tests. Use `make TORCH=torch ...` for the newest.
TORCH ?= torch==2.13.0
# Where torch comes from, if not PyPI: https://download.pytorch.org/whl/cpu has builds without CUDA.
TORCH_INDEX ?=
INSTALL_TORCH = install '$(TORCH)' $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)')
BIN := .venv/bin
LOWEST := .venv/lowest
BENCH_ENVS := box2d minatar minigrid pygame-ce

.PHONY: demo test test-lowest check bench stress

demo: .venv/installed
	$(BIN)/headstart study demo --out runs/demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -q -n 2

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.peers --peers-python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.peers --peers-python .venv-peers/bin/python --work cartpole
	$(BIN)/python -m benchmarks.floor
	$(BIN)/python -m benchmarks.time_to_score --peers-python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.head_starts --peers-python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.features

stress: .venv/installed
	$(BIN)/python -m benchmarks.stress

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@echo 'Installing torch. From PyPI on Linux it is a 2.7 GB download; the README has a smaller way.'
	$(BIN)/pip $(INSTALL_TORCH)
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -e '.[dev]'
	touch $@

# Each dependency at its lower bound in pyproject.toml, and the tests' own at the newest that fits.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install uv
	$(LOWEST)/bin/uv pip compile -q --python $(LOWEST) --resolution lowest-direct --extra minari --extra onnx --extra ray --extra video \
		-o $(LOWEST)/pins.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --python $(LOWEST) -c $(LOWEST)/pins.txt -e '.[dev]'
	touch $@

.venv-peers/installed: Makefile | .venv/installed
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip $(INSTALL_TORCH)
	.venv-peers/bin/pip install ale-py opencv-python-headless stable-baselines3 sbx-rl tianshou torchrl $(BENCH_ENVS)
	.venv-peers/bin/pip install --no-deps rl_zoo3
	$(BIN)/pip install $(BENCH_ENVS)
	touch $@
