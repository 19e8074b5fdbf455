BIN := .venv/bin
INSTALLED := .venv/installed
READY := .venv/ready

.PHONY: bench accuracy test demo lint test-bounds compile-cpu compile-gpu

$(INSTALLED): pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# pycachesim is built from C. Without a compiler, the tests that use it skip.
$(READY): pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,oracle]" || $(BIN)/pip install --quiet --editable ".[dev]"
	touch $(INSTALLED) $@

demo: $(INSTALLED)
	$(BIN)/tracekit ingest fixtures/cuda/handover -o build/demo --force
	$(BIN)/tracekit replay build/demo --policy native-atomics
	$(BIN)/tracekit report build/demo -o "$(CURDIR)/build/demo.html" --force

# Each test worker would otherwise compile the engines and the checker for itself.
compile-cpu: $(READY)
	$(BIN)/tracekit sweep lock-stripes --set iterations=2 --no-check > /dev/null
compile-gpu: $(READY)
	$(BIN)/tracekit sweep warp-put --set groups=1 > /dev/null

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: $(READY)
	$(MAKE) --jobs 3 lint compile-cpu compile-gpu
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

# Compiled code checks no bounds, so this run is the one that would notice a stray index.
test-bounds: $(READY)
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

BENCHMARKS := cpu_replay gpu_replay ingest accelsim check startup team_atomics scale recorder

# Run these on an idle machine. One that fails does not stop the rest.
bench: $(READY)
	@status=0; for name in $(BENCHMARKS); do \
		printf '\n== %s\n' $$name; PYTHONPATH=. $(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status

accuracy:: $(READY)
	$(BIN)/python -m benchmarks.cpu_accuracy

accuracy:: $(READY)
	$(BIN)/python -m benchmarks.h100.accuracy
