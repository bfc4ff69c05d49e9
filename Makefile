PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n 4

.PHONY: demo test test-integration test-long lint format docs bench

demo: $(VENV)/.rota
	PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

test: $(VENV)/.dev
	$(PYTEST) --ignore=tests/integration --ignore=tests/long

test-integration: $(VENV)/.dev $(VENV)/kubernetes $(VENV)/.clients
	$(PYTEST) tests/integration

test-long: $(VENV)/.dev $(VENV)/kubernetes $(VENV)/.clients
	$(PYTEST) tests/long

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/.dev
	$(BIN)/python docs/compatibility.py > docs/compatibility.md

bench: $(VENV)/.bench $(VENV)/kubernetes
	$(BIN)/python -m bench $(ONLY)

# Without micromamba, the tests that need these are skipped.
$(VENV)/kubernetes: | $(BIN)/pip
	! command -v micromamba >/dev/null || micromamba create --quiet --yes --prefix $(abspath $@) \
		--channel conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd

# Slurm's clients have an environment of their own, so that their versions never constrain Rota's.
$(VENV)/.clients: tests/integration/clients/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv --clear --without-pip $(VENV)/clients
	$(BIN)/pip --python $(VENV)/clients/bin/python install --quiet --no-compile --no-deps --requirement $<
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.rota: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
