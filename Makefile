# Each target makes its own environment. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEATTLE = $$($(BIN)/python -c "from vega_datasets import data; print(data.seattle_weather.filepath)")

.PHONY: demo test lint notebooks benchmarks validity

demo: $(VENV)/examples.installed
	@mkdir -p output
	@$(BIN)/hpregret predict "$(SEATTLE)" --column precipitation --edges 0 --states dry,wet \
		--model markov --order 2 --plot output/seattle.png
	@printf '\n\n'
	@$(BIN)/hpregret simulate --horizon 10000 --plot output/figure-1.png
	@printf '\nThe weather is from NOAA, through vega_datasets. See output/seattle.png and output/figure-1.png.\n'

test: $(VENV)/test.installed
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(VENV)/dev.installed
	HPREGRET_SMALL=1 PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute notebooks/*.ipynb

benchmarks: $(VENV)/test.installed
	$(BIN)/python -m benchmarks speed

validity: $(VENV)/test.installed
	$(BIN)/python -m benchmarks validity

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV); the first time takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
