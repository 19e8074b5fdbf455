BIN := .venv/bin
READY := .venv/ready

.PHONY: test lint test-bounds

$(READY): pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

# Compiled code checks no bounds, so this run is the one that would notice a stray index.
test-bounds: $(READY)
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4
