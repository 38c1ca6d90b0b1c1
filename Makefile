# Needs only Python 3.14 or later. Everything is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: help install dev demo test lint format model constraints clean

help:  ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

install: $(VENV)/.base  ## Install sapper

dev: $(VENV)/.test $(VENV)/.oracle $(VENV)/.lint $(VENV)/.train  ## Install it with the test, lint and training tools

demo: $(VENV)/.base  ## Drive a simulated lane past the daemon
	$(BIN)/sapper demo $(ARGS)

test: $(VENV)/.test  ## Run the tests on all cores; ARGS go to pytest
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint $(VENV)/.train  ## Check style, format, types and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache --no-logo

format: $(VENV)/.lint  ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

model: $(VENV)/.train  ## Rebuild models/field.npz into build/model.npz
	$(BIN)/python -m bench.field_lanes practice 10000 10299 --out build/practice
	$(BIN)/python -m bench.field_lanes validation 0 48 --out build/validation
	$(BIN)/sapper train bench/lanes/train bench/lanes/varied bench/lanes/wires/dirt-wires.npz \
		--practice build/practice --practice bench/lanes/crowded --validation build/validation \
		--model workers/sapper_workers/shipped.npz --steps 15000 --out build/model.npz

constraints: $(BIN)/python  ## Upgrade every dependency and pin the result
	$(INSTALL) --upgrade --upgrade-strategy eager --editable '.[test,oracle,lint,train]'
	{ head -1 constraints.txt; $(BIN)/python -m pip freeze --exclude-editable | sed -E '/^(nvidia|cuda|triton)/d; s/\+.*//'; } > constraints.new
	mv constraints.new constraints.txt

clean:  ## Remove the virtual environment
	rm -rf $(VENV)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 14) and sys.exit("sapper needs Python 3.14 or later: try make PYTHON=python3.14")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing sapper into $(VENV), which takes a minute or two"
	$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.test $(VENV)/.oracle $(VENV)/.lint $(VENV)/.train: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	@touch $@
