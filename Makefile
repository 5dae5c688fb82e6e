PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint envs/constraints.txt
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
TORCH := $(shell grep '^torch==' envs/constraints.txt)

.PHONY: study install test test-slow test-slurm lint bench bench-gpu bench-audit bench-judges bench-memory bench-probe-size bench-calibration measured

study: install
	@SHORTCUT_PROBE_PROGRESS=1 TQDM_DISABLE=1 $(BIN)/snakemake --quiet all

install: .venv/installed

# On Linux, the ordinary torch brings gigabytes of CUDA libraries. Without a GPU, take the CPU build:
# from wherever pip is set to look, or else from PyTorch's own index.
.venv/installed: pyproject.toml envs/constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		echo "No NVIDIA GPU found: installing the CPU build of torch."; \
		$(PIP) --no-deps '$(TORCH)+cpu' 2>/dev/null || \
		$(PIP) --no-deps '$(TORCH)+cpu' --index-url https://download.pytorch.org/whl/cpu; \
	fi
	$(PIP) --editable '.[dev]'
	touch $@

test: install
	$(PYTEST) -m 'not slow and not slurm'

test-slow: install
	$(PYTEST) -m 'slow and not slurm'

test-slurm: install
	tests/slurm/cluster.sh $(BIN)/pytest --numprocesses 2 -m slurm tests/slurm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakemake --lint

bench: install
	$(BIN)/python -m benchmarks $(if $(DATA_DIR),--data-dir '$(DATA_DIR)')
	$(BIN)/python -m benchmarks.table1 $(if $(DATA_DIR),--data-dir '$(DATA_DIR)')

bench-gpu: install
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.gpu $(ARGS)

bench-audit: install
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.zoo --data-dir '$(or $(DATA_DIR),data)'

bench-judges: install
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.judges --data-dir '$(or $(DATA_DIR),data)'

bench-memory: install
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.memory --data-dir '$(or $(DATA_DIR),data)'
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.lora_memory

bench-probe-size: install
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.probe_size $(if $(DATA_DIR),--data-dir '$(DATA_DIR)')

bench-calibration: install
	$(BIN)/python -m benchmarks.calibration

# Runs what results/measured/runs lacks (DATA_DIR=folder without internet), and writes results/measured/README.md.
measured: install
	$(BIN)/python -m benchmarks.measured $(if $(DATA_DIR),--data-dir '$(DATA_DIR)') $(ARGS)
