PYTHON ?= python3
VENV ?= .venv
# The tests mostly wait, so more workers than cores pay off.
WORKERS ?= 4
FUZZ_SECONDS ?= 300

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# The tests start hundreds of agents, which must not each compile the source anew.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest

.PHONY: demo test test-nomad test-docker test-connect test-kubernetes lint compat fuzz bench scorecard scale soak rollout controller-bench

demo: $(VENV)/.runtime
	@$(BIN)/drain-agent demo

test: $(VENV)/.dev
	$(PYTEST) -n $(WORKERS) --dist worksteal

test-nomad: $(VENV)/.dev
	$(PYTEST) -m nomad -n 5 --dist worksteal tests/nomad

# Deploys to the Nomad that NOMAD_ADDR names, with its Docker driver.
test-docker: $(VENV)/.dev
	$(PYTEST) -m docker -n 3 --dist worksteal tests/docker

# Deploys a Connect job to the Nomad that NOMAD_ADDR names. Run it on that cluster's only node.
test-connect: $(VENV)/.dev
	$(PYTEST) -m connect tests/connect

# Deploys to the cluster that KUBECONFIG names; benchmarks/results.md says which images it needs.
test-kubernetes: $(VENV)/.dev
	$(PYTEST) -m kubernetes -n 3 tests/kubernetes

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# An input that fails lands in tests/fuzz/findings, where `make test` replays it.
fuzz: $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz.run build/fuzz -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -timeout=10 \
		-artifact_prefix=tests/fuzz/findings/

bench scorecard scale: $(VENV)/.bench
	$(BIN)/python -m benchmarks.$@ $(ARGS)

soak compat: $(VENV)/.dev
	$(BIN)/python -m tests.$@ $(ARGS)

# Deploys to the cluster that KUBECONFIG names, as test-kubernetes does.
rollout: $(VENV)/.dev
	$(BIN)/python -m benchmarks.$@ $(ARGS)

controller-bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.controller $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml requirements.txt | $(BIN)/python
	$(INSTALL) -r requirements.txt -e .
	@touch $@

$(VENV)/.dev: requirements-dev.txt requirements-controller.txt $(VENV)/.runtime
	$(INSTALL) -r $<
	@touch $@

$(VENV)/.bench: benchmarks/requirements.txt $(VENV)/.dev
	$(INSTALL) -r $<
	@touch $@

$(VENV)/.fuzz: tests/fuzz/requirements.txt $(VENV)/.dev
	$(INSTALL) -r $<
	@touch $@
