PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n 4

.PHONY: demo test test-integration test-long lint format bench

demo: $(VENV)/.rota
	PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

test: $(VENV)/.dev
	$(PYTEST) --ignore=tests/integration --ignore=tests/long

test-integration: $(VENV)/.dev $(VENV)/kubernetes
	$(PYTEST) tests/integration

test-long: $(VENV)/.dev
	$(PYTEST) tests/long

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(VENV)/.bench $(VENV)/kubernetes
	$(BIN)/python -m bench $(ONLY)

# Without micromamba, the tests that need these are skipped.
$(VENV)/kubernetes: | $(BIN)/pip
	! command -v micromamba >/dev/null || micromamba create --quiet --yes --prefix $(abspath $@) \
		--channel conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.rota: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
