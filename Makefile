PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
KERNELS := $(wildcard src/fadeline/training/engines/native/kernels/*)

.PHONY: install demo test test-slow test-system test-windows test-lowest test-gpu test-raytracing wheels docs lint

install: .venv/installed

demo: .venv/installed
	$(BIN)/fadeline run demo --seeds 3 --set report.smooth=10

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2

test-slow: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 -m slow

test-system: .venv/installed-dev
	$(BIN)/pytest -m system

test-windows: .venv/installed-wheels
	$(BIN)/python tests/elsewhere/windows.py

test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) tests/elsewhere/lowest.py > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --quiet --constraint constraints.txt torch
	.venv-lowest/bin/pip install --quiet --requirement .venv-lowest/lowest.txt . \
		pytest pytest-xdist hypothesis cvxpy py3gpp openpyxl gymnasium
	FADELINE_TEST_CORE=1 .venv-lowest/bin/pytest --numprocesses 2

test-gpu: .venv/installed-dev
	FADELINE_TEST_DEVICE=cuda $(BIN)/pytest -m "" tests/training/test_device.py

test-raytracing: .venv/installed-dev
	$(INSTALL) --editable ".[raytracing]"
	$(BIN)/pytest -m raytracing

wheels: .venv/installed-wheels
	$(BIN)/python hatch_build.py

docs: .venv/installed-dev
	$(BIN)/python build_site.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt $(KERNELS)
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev]"
	touch $@

.venv/installed-wheels: .venv/installed
	$(INSTALL) --editable ".[wheels]"
	touch $@
