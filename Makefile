PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install study test test-quick lint bench gpu-check

install: $(READY)

$(READY): pyproject.toml scripts/install.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python scripts/install.py
	touch $@

# make study ARGS="experiment=hh ppo.beta=0,0.1"
study: $(READY)
	$(BIN)/overopt -m $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder $(ARGS)

test-quick:
	$(MAKE) test ARGS='-m "not slow" $(ARGS)'

bench: $(READY)
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu-check: $(READY)
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.gpu_check $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
