PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
HAS_GPU := $(wildcard /dev/kfd /dev/nvidiactl /dev/dxg)

.PHONY: demo ui install test test-all lint
.NOTPARALLEL:

demo: install
	$(BIN)/kernel-pipeline demo

ui: install
	$(BIN)/kernel-pipeline ui

install: $(VENV)/$(if $(HAS_GPU),.gpu,.base)

# Idle BLAS threads would only spin, and without bytecode each child process compiles its imports.
# A test's folder is cheapest to delete at once, before it has reached the disk.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	$(BIN)/pytest --dist worksteal --override-ini tmp_path_retention_policy=failed

test: lint
	$(PYTEST) --numprocesses auto -m 'not slow'

# Three workers fill two cores while one waits on a daemon.
test-all: lint
	$(PYTEST) --numprocesses 3 --durations 20

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(VENV)/.gpu: EXTRAS = [gpu]
# Tests take the gpu extra everywhere: they build for AMD targets, which needs no GPU.
$(VENV)/.dev: EXTRAS = [dev,cluster,gpu]
$(VENV)/.base $(VENV)/.gpu $(VENV)/.dev: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.$(EXTRAS)'
	$(BIN)/python -m compileall -q kernel_pipeline
	@touch $@ $(VENV)/.base
