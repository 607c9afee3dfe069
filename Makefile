PYTHON ?= python3
BIN := .venv/bin
PACKAGES := cli draft engines policies router
KERNELS := $(wildcard engines/local/kernels/cpu/csrc/*)

.PHONY: run install test lint format

run: install  ## Serve the default models. Pass flags as ARGS="--port 9000".
	@exec $(BIN)/outrider serve $(ARGS)

install: .venv/installed .links  ## Set up .venv, with the development tools.

test: lint  ## Run lint, types and tests.
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.links $(BIN)/lint-imports --no-logo

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

.venv/installed: pyproject.toml setup.py constraints.txt $(KERNELS)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing, and building the CPU kernels. The first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[engine,dev]"
	touch $@

# mypy and editors cannot follow the package-dir mapping, so they read the source through links.
.links:
	mkdir -p .links/outrider
	for package in $(PACKAGES); do ln -s ../../$$package .links/outrider/$$package; done
