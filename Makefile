PYTHON ?= python3
BIN := .venv/bin

# Many tests start Python again, which is slow if it has to compile the package each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check test-lowest test-live bench bench-details

demo: .venv/base
	$(BIN)/rxllm demo

test: .venv/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests that lean on a dependency or an extra. Those that check requests against the vendors' SDKs are
# left out, since the old SDKs that go with these versions do not know today's fields.
LOWEST_TESTS := tests/transport tests/tools tests/text tests/protocol tests/runtime tests/pipelines tests/render \
	$(patsubst %,tests/operators/test_%.py,cost redact stop_at trace typed_output) \
	tests/catalog/test_models.py tests/wires/test_recordings.py tests/stores/test_logs.py \
	tests/sinks/test_display.py tests/sinks/test_display_kernel.py tests/*/test_serve.py

# Old libraries use what their own newer dependencies have deprecated.
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -q -n auto --maxprocesses 4 -W ignore::DeprecationWarning $(LOWEST_TESTS)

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

# The oldest Python, and the lowest version of each dependency and extra that pyproject.toml allows.
# The test tools have no floors, so they are resolved afterwards, as new as those versions permit.
.venv-lowest/ready: .venv/dev
	$(BIN)/uv venv --quiet --clear --python 3.11 .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct --all-extras pyproject.toml \
		--output-file .venv-lowest/versions.txt
	$(BIN)/uv pip install --quiet --python .venv-lowest --requirement .venv-lowest/versions.txt --editable . --group dev
	touch $@

# The peers are kept apart from the package's own dependencies.
.venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-bench/bin/pip install --quiet --editable '.[notebook,web]' --group bench
	touch $@
