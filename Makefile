PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: setup quickstart lint test lock

setup: $(READY)

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Polyhead needs Python 3.11 or later; try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	sh launch/install_torch.sh $(BIN)/python "$$(grep '^torch==' requirements.lock)"
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

quickstart: setup
	$(BIN)/deepspeed launch/train.py experiment=quickstart

# mypy and import-linter cannot follow the editable install, so they read the package through links.
lint: setup
	mkdir -p build/links/polyhead
	for folder in conf data_pipeline launch train; do ln -sfn ../../../$$folder build/links/polyhead/$$folder; done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for scripts in benchmarks benchmarks/contenders; do $(BIN)/mypy --config-file benchmarks/mypy.ini $$scripts/*.py || exit; done
	PYTHONPATH=build/links $(BIN)/lint-imports --no-cache

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

# Records the versions in .venv. torch's build, and the CUDA libraries that come with it, are left to the machine.
lock:
	$(BIN)/python -m pip freeze --all --exclude-editable | sed 's/+.*//' \
		| grep -Ev '^(pip|triton|nvidia-.*|cuda-.*)==' > requirements.lock
