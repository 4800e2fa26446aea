PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ORACLE ?= .venv-oracle
LOWEST ?= .venv-lowest
INSTALLED := $(VENV)/.installed
QUICK := -m quick --hypothesis-profile=quick --numprocesses=2 --dist=loadfile --durations=5

.PHONY: demo test test-quick test-lowest test-torch lint benchmark oracle benchmark-losses wheel install

demo: $(INSTALLED)
	$(BIN)/python -m narw_tf.run --loss=triplet --scenario=balanced_scratch --steps=75 --learning_rate=0.001

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

test-quick: $(INSTALLED)
	$(BIN)/python -m pytest $(QUICK)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python -m pytest $(QUICK)
	$(LOWEST)/bin/python -m pytest tests/exports

test-torch: $(VENV)/.torch
	$(BIN)/python -m pytest -m torch

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.torch
	$(BIN)/python -m experiments.training_speed

oracle: $(ORACLE)/.installed
	$(ORACLE)/bin/python tests/oracle/record.py

benchmark-losses: $(INSTALLED) $(ORACLE)/.installed
	$(BIN)/python -m experiments.loss_speed $(ORACLE)/bin/python

wheel: $(INSTALLED)
	$(BIN)/python -m build

install: $(INSTALLED)

$(INSTALLED): requirements.txt setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	touch $@

$(VENV)/.torch: $(INSTALLED)
	$(BIN)/python -m pip install --quiet -c requirements.txt -e '.[torch]'
	touch $@

$(LOWEST)/.installed: setup.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python=$(LOWEST) --resolution=lowest-direct -e '.[dev]'
	touch $@

$(ORACLE)/.installed: tests/oracle/requirements.txt
	$(PYTHON) -m venv $(ORACLE)
	$(ORACLE)/bin/python -m pip install --quiet -r $<
	touch $@
