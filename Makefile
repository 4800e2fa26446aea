PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ORACLE ?= .venv-oracle
LOWEST ?= .venv-lowest
LIGHT ?= .venv-light
WINDOWS ?= .venv-windows
# Python 3.12 and later call a function that Wine 8 lacks.
WINDOWS_PYTHON ?= 3.11.9
BACKEND ?= jax
S3_SERVER := .venv-s3/bin/minio
INSTALLED := $(VENV)/.installed
QUICK := -m quick --hypothesis-profile=quick --numprocesses=2 --dist=loadfile --durations=5

# Two test processes share two cores, so further threads would only wait for each other.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1

# NumPy needs functions that Wine's own C runtime lacks, so conda-forge's takes its place.
WINE := WINEPREFIX=$(abspath $(WINDOWS))/wine WINEDEBUG=-all \
	WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe,mscoree,mshtml=' wine
# Wine is slow, so the tests of random histories run with their first seed only.
WINDOWS_TESTS ?= $(addprefix tests/,annotations recordings detect presence report review) \
	-k 'not (history and (1] or 2] or 3]))'

.PHONY: demo test test-quick test-lowest test-torch lint benchmark oracle benchmark-losses wheel install
.PHONY: s3-server test-s3 test-light test-windows

demo: $(INSTALLED)
	$(BIN)/python -m narw_tf.run --loss=triplet_pp_pa --scenario=imbalanced_scratch \
		--backbone=field --steps=150 --min_roc_auc=0.9

test: $(INSTALLED)
	$(ONE_THREAD) $(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

test-quick: $(INSTALLED)
	$(ONE_THREAD) $(BIN)/python -m pytest $(QUICK)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python -m pytest $(QUICK)
	$(LOWEST)/bin/python -m pytest tests/export

test-s3: $(INSTALLED) $(S3_SERVER)
	$(BIN)/python -m pytest tests/detect/test_buckets.py

s3-server: $(S3_SERVER)

test-light:
	$(PYTHON) -m venv --clear $(LIGHT)
	$(LIGHT)/bin/python -m pip install --quiet keras lazy_loader $(BACKEND) pytest hypothesis
	$(LIGHT)/bin/python -m pip install --quiet --no-deps .
	! $(LIGHT)/bin/python -m pip show --quiet tensorflow
	KERAS_BACKEND=$(BACKEND) $(LIGHT)/bin/pytest --noconftest --override-ini=pythonpath= \
		tests/losses/test_pml.py tests/losses/test_addons.py

# Under Wine, Python cannot start if its output goes straight to a file.
test-windows: SHELL := bash -o pipefail
test-windows: $(WINDOWS)/.installed
	$(ONE_THREAD) $(WINE) $(WINDOWS)/python/python.exe -m pytest -p tests.without_tensorflow \
		--hypothesis-profile=quick $(WINDOWS_TESTS) < /dev/null 2>&1 | cat

test-torch: $(VENV)/.torch
	$(BIN)/python -m pytest -m torch

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.torch
	$(BIN)/python -m experiments.training_speed

oracle: $(ORACLE)/.installed $(ORACLE)-pml/.installed
	$(ORACLE)/bin/python tests/oracle/record.py
	$(ORACLE)-pml/bin/python tests/oracle/record_pml.py

benchmark-losses: $(INSTALLED) $(ORACLE)/.installed
	$(BIN)/python -m experiments.loss_speed $(ORACLE)/bin/python

wheel: $(INSTALLED)
	$(BIN)/python -m build

install: $(INSTALLED)

$(INSTALLED): requirements.txt setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c requirements.txt uv
	$(BIN)/uv pip install --quiet --system-certs --python=$(VENV) -r requirements.txt -e .
	touch $@

$(S3_SERVER):
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-s3 --override-channels \
		--channel conda-forge minio-server=2025.01.20.14.49.07

$(WINDOWS)/.installed: $(INSTALLED)
	@command -v wine > /dev/null || { echo 'Install Wine first: apt-get install wine wine64'; exit 1; }
	rm -rf $(WINDOWS)/python
	micromamba create --yes --quiet --prefix $(abspath $(WINDOWS))/python --platform win-64 \
		--override-channels --channel conda-forge python=$(WINDOWS_PYTHON)
	printf 'tensorflow\ntensorboard\n' > $(WINDOWS)/excluded.txt
	$(BIN)/uv pip install --quiet --system-certs --python=$(VENV) --python-platform=windows \
		--python-version=$(WINDOWS_PYTHON) --target=$(WINDOWS)/python/Lib/site-packages \
		--excludes=$(WINDOWS)/excluded.txt -c requirements.txt -r setup.py \
		aiohttp hypothesis playwright pytest requests
	$(WINE) winecfg -v win10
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
$(ORACLE)-pml/.installed: tests/oracle/requirements-pml.txt
$(ORACLE)/.installed $(ORACLE)-pml/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r $<
	touch $@
