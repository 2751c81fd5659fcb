# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench clean

run: .venv/with-plot
	$(BIN)/aifsim run specs/roomba.toml

test: .venv/with-test
	$(BIN)/pytest -q -n auto

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python benchmarks $(GROUPS)

clean:
	rm -rf .venv dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
