PYTHON ?= python3
BIN := .venv/bin
PACKAGES := cli draft engines policies router
KERNELS := $(wildcard engines/local/kernels/cpu/csrc/*)

.PHONY: run install test lint format redis

run: install  ## Serve the default models. Pass flags as ARGS="--port 9000".
	@exec $(BIN)/outrider serve $(ARGS)

install: .venv/installed .links  ## Set up .venv, with the development tools.

test: lint redis  ## Run lint, types and tests.
	PATH="$$PATH:$(CURDIR)/.venv/redis/bin" $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.links $(BIN)/lint-imports --no-logo

# The tests start a real server, so this finds one or installs one.
redis:
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || test -d .venv/redis \
	|| { command -v micromamba >/dev/null && micromamba create -qy -p $(CURDIR)/.venv/redis -c conda-forge redis-server; } \
	|| { command -v brew >/dev/null && brew install redis; } \
	|| { test "$$(id -u)" = 0 && apt-get update && apt-get install -y --no-install-recommends redis-server; } \
	|| { echo "The tests need redis-server. Install it, as with: sudo apt-get install redis-server"; exit 1; }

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
