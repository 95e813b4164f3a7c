PYTHON ?= python3
BIN := .venv/bin
# Strict mode lays the package out as a wheel does, which mypy needs. It must be redone when a file is added.
SOURCES := $(shell find src/synthct app bundles configs operators -type d -not -name __pycache__)

.PHONY: demo test

demo: .venv/installed
	$(BIN)/synthct demo -o out/demo

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p synthct
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-for-tests: setup.cfg $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -q -e ".[deploy,dose,test]" --config-settings editable_mode=strict
	touch $@ .venv/installed
