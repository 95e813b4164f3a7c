PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= build/lowest
# Strict mode lays the package out as a wheel does, which mypy needs. It must be redone when a file is added.
EVERYTHING := -e ".[deploy,dose,imagenet,test]" --config-settings editable_mode=strict
# Much of a test is Python, so one process a core beats one process with many threads.
PARALLEL := OMP_NUM_THREADS=1
SOURCES := $(shell find src/synthct app bundles configs operators -type d -not -name __pycache__)

.PHONY: demo test test-lowest

demo: .venv/installed
	$(BIN)/synthct demo -o out/demo

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p synthct
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PARALLEL) $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# Each `>=` in setup.cfg becomes `==`, and whatever has no lower bound keeps its pin.
test-lowest: | $(LOWEST)/bin/python
	awk -F '[ <>=,]+' '/^ +[A-Za-z0-9_.-]+>=/ { print $$2 "==" $$3; bounded[$$2] } \
		/^[A-Za-z0-9_.-]+==/ && !($$1 in bounded)' setup.cfg constraints.txt > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install -q -c $(LOWEST)/constraints.txt $(EVERYTHING)
	PATH="$(abspath $(LOWEST))/bin:$$PATH" $(PARALLEL) $(LOWEST)/bin/pytest -n auto --maxprocesses 4 --dist worksteal $(TESTS)

$(BIN)/python $(LOWEST)/bin/python: %/bin/python:
	$(PYTHON) -m venv $*

.venv/installed: setup.cfg constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-for-tests: setup.cfg constraints.txt $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt $(EVERYTHING)
	touch $@ .venv/installed
