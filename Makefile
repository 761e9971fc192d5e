# Each target makes its own environment. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
HPREGRET_PEERS ?= .venv-peers
BIN := $(VENV)/bin
SEATTLE = $$($(BIN)/python -c "from vega_datasets import data; print(data.seattle_weather.filepath)")

.PHONY: demo test test-thorough lint notebooks benchmarks peers validity gpu-check gpu-test environment

demo: $(VENV)/examples.installed
	@mkdir -p output
	@$(BIN)/hpregret predict "$(SEATTLE)" --column precipitation --edges 0 --states dry,wet \
		--loss examples/umbrella-costs.csv --model markov --order 2 --plot output/seattle.png
	@printf '\n\n'
	@$(BIN)/hpregret simulate --horizon 10000 --plot output/figure-1.png
	@printf '\nThe weather is from NOAA, through vega_datasets. See output/seattle.png and output/figure-1.png.\n'

# The workers already fill the cores, so threads in BLAS would only wait for one another.
WORKERS = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
PYTEST = OPENBLAS_NUM_THREADS=1 $(WORKERS)

test: $(VENV)/test.installed
	$(PYTEST) -m "not thorough"

test-thorough: $(VENV)/test.installed
	$(PYTEST) -m thorough
	$(WORKERS) --as-a-user -m as_a_user

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(VENV)/dev.installed
	HPREGRET_SMALL=1 PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute notebooks/*.ipynb

SUITES ?= speed
benchmarks: $(VENV)/test.installed $(if $(filter-out speed,$(SUITES)),peers)
	HPREGRET_PEERS="$(HPREGRET_PEERS)" $(BIN)/python -m benchmarks $(SUITES)

# statsforecast needs an older pandas than ours, and particles an older NumPy, so each has an environment of its own.
peers: $(HPREGRET_PEERS)/forecasting/installed $(HPREGRET_PEERS)/particles/installed

$(HPREGRET_PEERS)/%/installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

validity: $(VENV)/test.installed
	$(BIN)/python -m benchmarks validity ranks searches

# CUDA's packages are large, and change where JAX runs, so these two keep them in environments of their own.
GPU_CHECK_VENV ?= .venv-gpu-check
GPU_TEST_VENV ?= .venv-gpu-test

gpu-check:
	@$(MAKE) --silent VENV=$(GPU_CHECK_VENV) $(GPU_CHECK_VENV)/compiler.installed
	$(GPU_CHECK_VENV)/bin/python -m benchmarks.gpu check

gpu-test:
	@nvidia-smi --list-gpus 2>/dev/null | grep ^GPU || { \
		echo "make gpu-test needs an NVIDIA GPU, and nvidia-smi lists none. With no GPU, run: make gpu-check" >&2; exit 1; }
	@$(MAKE) --silent VENV=$(GPU_TEST_VENV) $(GPU_TEST_VENV)/test,cuda.installed
	$(GPU_TEST_VENV)/bin/python -m benchmarks.gpu test

# An environment is made again if its Python is too old, or is not the one that PYTHON asks for.
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
VERSION := -c 'import platform; print(platform.python_version())'
HAS := $(shell $(BIN)/python $(NEW_ENOUGH) 2>/dev/null && $(BIN)/python $(VERSION))
WANTS := $(if $(filter file,$(origin PYTHON)),$(HAS),$(shell $(PYTHON) $(VERSION) 2>/dev/null))
IF_STALE := $(if $(and $(HAS),$(filter $(HAS),$(WANTS))),,environment)

environment:
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "hpregret needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) $(VERSION) 2>/dev/null || echo missing)." \
			"Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)

$(VENV)/%.installed: pyproject.toml $(IF_STALE)
	@echo "Installing into $(VENV); the first time takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

# Compiling needs none of CUDA's libraries. The plugin must have jaxlib's version.
$(VENV)/compiler.installed: pyproject.toml $(IF_STALE)
	@echo "Installing into $(VENV); the first time takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m pip install --quiet "nvidia-cuda-nvcc==13.*" \
		"jax-cuda13-plugin==$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)')"
	@touch $@
