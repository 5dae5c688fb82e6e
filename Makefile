PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint envs/constraints.txt
TORCH := $(shell grep '^torch==' envs/constraints.txt)

.PHONY: study install test test-slurm lint bench bench-gpu bench-audit measured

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
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-slurm: install
	tests/slurm/cluster.sh $(BIN)/pytest --numprocesses 2 -m slurm tests/slurm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakemake --lint

bench: install
	$(BIN)/python -m benchmarks $(if $(DATA_DIR),--data-dir '$(DATA_DIR)')

bench-gpu: install
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.gpu $(ARGS)

bench-audit: install
	TQDM_DISABLE=1 $(BIN)/python -m benchmarks.zoo --data-dir '$(or $(DATA_DIR),data)'

# Runs the CPU-sized studies (DATA_DIR=folder without internet) and copies their results to where git keeps them.
measured: measured-entanglement measured-separability

measured-%: install
	$(BIN)/snakemake --configfile workflow/studies/$*-cpu.yaml $(if $(DATA_DIR),--config 'data_dir=$(DATA_DIR)')
	rm -rf results/measured/$*-cpu
	mkdir -p results/measured/$*-cpu
	cp -R results/$*-cpu/tables results/$*-cpu/figures results/$*-cpu/report.html results/measured/$*-cpu
	cd results/measured/$*-cpu && rm -f tables/points.parquet tables/report.json figures/*.pdf
	gzip --no-name results/measured/$*-cpu/tables/layers.csv
