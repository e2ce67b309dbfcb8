PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
LINKS := $(addprefix build/links/polyhead/,conf data_pipeline launch train)
PIP := $(BIN)/python -m pip install --quiet --constraint requirements.lock
# The tests start hundreds of processes, which need Python's cache of compiled modules even where it is switched off.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: install quickstart setup lint check test gpu-check lock

# Asking for another build of torch than the one that is installed puts the installation out of date.
ifneq ($(TORCH_BUILD),)
ifneq ($(TORCH_BUILD),$(shell sh launch/install_torch.sh $(BIN)/python))
.PHONY: $(INSTALLED)
endif
endif

# What training and translating need.
install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Polyhead needs Python 3.11 or later; try make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	sh launch/install_torch.sh $(BIN)/python "$$(grep '^torch==' requirements.lock)"
	$(PIP) --editable .
	touch $@

quickstart: install
	$(BIN)/polyhead train experiment=quickstart

# That, and every extra and tool for working on Polyhead.
setup: $(READY) $(LINKS)

$(READY): $(INSTALLED)
	$(PIP) --editable '.[dev]'
	touch $@

# pyright, mypy and import-linter cannot follow the editable install, so they read the package through links.
$(LINKS):
	mkdir -p $(@D)
	ln -sfn ../../../$(@F) $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for scripts in benchmarks benchmarks/contenders benchmarks/gpu_parts; do \
		$(BIN)/mypy --config-file benchmarks/mypy.ini $$scripts/*.py || exit; done
	PYTHONPATH=build/links $(BIN)/lint-imports --no-cache

# The linter, the type checker and the quick tests, to run before each commit.
check: lint
	$(PYTEST) -m 'not slow and not large'

# The tests interpret and compile the GPU kernels. A GPU build of torch brings Triton; beside a CPU build it stays off
# the path, where it would slow every start.
.venv/triton/.ready: | $(INSTALLED)
	$(BIN)/python -c 'import triton' 2>/dev/null \
		|| $(BIN)/python -m pip install --quiet --no-deps --no-compile --upgrade --target $(@D) triton==3.7.1
	mkdir -p $(@D) && touch $@

# The checks use one core, so they run beside the tests.
test: setup .venv/triton/.ready
	$(MAKE) lint & $(PYTEST); status=$$?; wait $$! && exit $$status

# Checks and times the GPU code. It installs nothing, since a GPU host may have no network. PYTHON=... overrides .venv.
gpu-check:
	$(or $(if $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/python)),$(PYTHON)) benchmarks/gpu_check.py $(ARGS)

# Records the versions in .venv. torch's build, and the CUDA libraries that come with it, are left to the machine.
lock:
	$(BIN)/python -m pip freeze --all --exclude-editable | sed 's/+.*//' \
		| grep -Ev '^(pip|triton|nvidia-.*|cuda-.*)==' > requirements.lock
