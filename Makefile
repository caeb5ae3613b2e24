PYTHON ?= python$(shell cat .python-version)
# The version that CI tests. Use `make TORCH=torch ...` for the newest.
TORCH ?= torch==2.16.0
# Where torch comes from, if not PyPI: https://download.pytorch.org/whl/cpu has builds without CUDA.
TORCH_INDEX ?=
INSTALL_TORCH = install '$(TORCH)' $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)')
BIN := .venv/bin
BENCH_ENVS := 'gymnasium[box2d]' minatar minigrid

.PHONY: demo test check docs bench stress

demo: .venv/installed
	$(BIN)/headstart study demo --out runs/demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python -m docs.make_reference
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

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
	@echo 'Installing torch. From PyPI on Linux it is a 3 GB download; the README has a smaller way.'
	$(BIN)/pip $(INSTALL_TORCH)
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -e '.[dev]'
	touch $@

# Box2D is built from source, with swig.
.venv-peers/installed: Makefile | .venv/installed
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip $(INSTALL_TORCH)
	.venv-peers/bin/pip install swig
	PATH="$(CURDIR)/.venv-peers/bin:$$PATH" .venv-peers/bin/pip install ale-py opencv-python-headless stable-baselines3 rl_zoo3 sbx-rl tianshou torchrl $(BENCH_ENVS)
	PATH="$(CURDIR)/.venv-peers/bin:$$PATH" $(BIN)/pip install $(BENCH_ENVS)
	touch $@
