BIN := .venv/bin
INSTALLED := .venv/installed
READY := .venv/ready
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal --durations 25

.PHONY: bench accuracy test test-slow demo lint compile-cpu compile-gpu

$(INSTALLED): pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# pycachesim is built from C. Without a compiler, the tests that use it skip.
$(READY): pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,oracle]" || $(BIN)/pip install --quiet --editable ".[dev]"
	touch $(INSTALLED) $@

# fixtures/demo is a recording of fixtures/programs/counters.c, so this needs no compiler.
demo: $(INSTALLED)
	rm -rf build/demo && mkdir -p build && cp -R fixtures/demo build/demo
	$(BIN)/tracekit report build/demo --source fixtures/programs -o "$(CURDIR)/build/demo.html" --force

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# The two engines compile side by side while the linters run. Only what has changed is compiled again.
test: $(READY)
	$(MAKE) --jobs 3 lint compile-cpu compile-gpu
	$(PYTEST)

# Compiled code checks no bounds, so the second run is the one that would notice a stray index.
test-slow: $(READY)
	$(PYTEST) -m slow
	NUMBA_BOUNDSCHECK=1 $(PYTEST)

compile-cpu: $(READY)
	$(BIN)/tracekit sweep lock-stripes --set iterations=2 --no-check > /dev/null
compile-gpu: $(READY)
	$(BIN)/tracekit sweep warp-put --set groups=1 > /dev/null

BENCHMARKS := cpu_replay gpu_replay repeats ingest accelsim check advise startup team_atomics scale recorder interpret

# Run these on an idle machine. One that fails does not stop the rest.
bench: $(READY)
	@status=0; for name in $(BENCHMARKS); do \
		printf '\n== %s\n' $$name; PYTHONPATH=. $(BIN)/python benchmarks/$$name.py || status=1; \
	done; exit $$status

accuracy: $(READY)
	$(BIN)/python -m benchmarks.cpu_accuracy
	$(BIN)/python -m benchmarks.arm_accuracy
	$(BIN)/python -m benchmarks.h100.recorded.accuracy
	$(BIN)/python -m benchmarks.h100.recorded.advice
	$(BIN)/python -m benchmarks.h100.accuracy
	$(BIN)/python -m benchmarks.published.accuracy
