# Every target sets up what it needs. Only Python 3.11 or later and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
UV := .venv-uv/bin/uv
REFERENCE := .venv-reference
# The reference's index builder needs Python 3.12: one on PATH or in pyenv, else one that uv fetches.
REFERENCE_PYTHON ?= $(or $(lastword $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.12*/bin/python)),3.12)
COMPILE := $(UV) pip compile --quiet --universal --no-header --no-annotate

.PHONY: help setup demo test lint format interop lowest bench lock clean

help:  ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 10

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

.venv/.ready: requirements/dev.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv-uv/bin/python .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv -r requirements/dev.txt -e .
	touch $@

# hats-import installs a package named hats_import too, so the reference gets an environment of its own.
$(REFERENCE)/.ready: requirements/reference.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(REFERENCE_PYTHON) $(REFERENCE)
	$(UV) pip install --quiet --compile-bytecode --python $(REFERENCE) -r requirements/reference.txt
	touch $@

setup: .venv/.ready  ## Make the environment in .venv

demo: setup  ## Import a small generated survey and show what was built
	$(BIN)/python -m benchmarks.workloads build/demo small
	$(BIN)/hats import build/demo/small --output build/demo/survey --overwrite \
		--pixel-threshold 10000 --margin 5 --index id
	$(BIN)/hats info build/demo/survey
	$(BIN)/hats verify build/demo/survey

# Many tests start a process, which would compile our source anew wherever Python may not write bytecode.
test: setup  ## Run the tests
	$(BIN)/python -m compileall -q hats_core hats_import
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: setup  ## Run ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup  ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

interop: setup $(REFERENCE)/.ready  ## Run the tests that compare with hats, hats-import and LSDB
	$(BIN)/pytest -q -m interop $(ARGS)

lowest: | $(UV)  ## Run the tests with the lowest versions that pyproject.toml allows
	$(UV) venv --quiet --clear --python .venv-uv/bin/python .venv-lowest
	$(UV) pip compile --quiet --python .venv-lowest --resolution lowest-direct pyproject.toml -o .venv-lowest/pins.txt
	$(UV) pip install --quiet --compile-bytecode --python .venv-lowest -c .venv-lowest/pins.txt --group dev -e .
	.venv-lowest/bin/pytest -q -n 2 --dist loadfile $(ARGS)

bench: setup $(REFERENCE)/.ready  ## Time imports and queries beside the reference
	$(BIN)/python -m benchmarks $(ARGS)

lock: | $(UV)  ## Pin the versions in requirements/
	$(COMPILE) --python-version 3.11 --group dev pyproject.toml -o requirements/dev.txt
	$(COMPILE) --python-version 3.12 requirements/reference.in -o requirements/reference.txt

clean:  ## Remove the environments and all that was built
	rm -rf .venv .venv-uv .venv-lowest $(REFERENCE) build dist
