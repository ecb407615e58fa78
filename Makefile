PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check test-live bench bench-details

demo: .venv/base
	$(BIN)/rxllm demo

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-live: .venv/dev
	tests/live/setup.sh
	$(BIN)/pytest -m live tests/live

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.production $(ARGS)

bench-details: .venv-bench/ready
	.venv-bench/bin/pytest benchmarks $(ARGS)

.PHONY: docs
docs: .venv/docs
	$(BIN)/zensical build --strict --clean

.venv/docs: .venv/dev
	$(BIN)/pip install --quiet --group docs
	touch $@

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# pip reads dependency groups from version 25.1 on.
.venv/dev: .venv/base
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --editable '.[all]' --group dev
	touch $@

# The peers are kept apart from the package's own dependencies.
.venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-bench/bin/pip install --quiet --editable '.[web]' --group bench
	touch $@
