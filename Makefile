# `make run` and `make test` need only Python 3.11 or newer. ARGS adds options, as in: make run ARGS="--port 8001"

RECENT = import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c '$(RECENT)' 2>/dev/null && echo $$name && break; done)
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
LOCK = $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate
WHEEL_TEST = tests/system/test_wheel.py

# Bytecode is written as modules are first used, which shortens the installation. Without it, every start is slow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-wheel lint lint-code lint-format lint-imports lint-types bench dev requirements

run: .venv/.installed
	@exec $(BIN)/pipebeat up --example $(ARGS)

test: dev
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal --ignore $(WHEEL_TEST) $(ARGS)

# Apart from the others because it downloads every dependency again.
test-wheel: dev
	$(BIN)/pytest $(WHEEL_TEST)

lint: lint-code lint-format lint-imports lint-types

lint-code: dev
	$(BIN)/ruff check --output-format concise

lint-format: dev
	$(BIN)/ruff format --check --output-format concise

lint-imports: dev
	$(BIN)/lint-imports

lint-types: dev
	$(BIN)/mypy

bench: dev
	$(BIN)/python -m benchmarks.peers $(ARGS)

dev: .venv/.installed-dev

# Pins what pyproject.toml asks for, and keeps the pins that still fit. ARGS=--upgrade moves them all.
requirements: dev
	$(LOCK) --output-file requirements.txt $(ARGS)
	$(LOCK) --output-file requirements-dev.txt --all-extras --constraint requirements.txt $(ARGS)

.venv/.installed: pyproject.toml requirements.txt | $(BIN)/pip
	@echo "Installing Pipebeat's dependencies into .venv"
	@$(INSTALL) --requirement requirements.txt --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	@echo "Installing Pipebeat's dependencies and test tools into .venv"
	@$(INSTALL) --requirement requirements-dev.txt --editable '.[dev,mysql,s3,sftp]'
	@touch $@ .venv/.installed

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Pipebeat needs Python 3.11 or newer. Name one: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv
