PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test lint bench cluster-up cluster-down topology

quickstart: .venv/.installed
	$(BIN)/reap run quickstart $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed
	-$(BIN)/pip install --quiet --no-deps --constraint constraints.txt easyfsl
	$(BIN)/python -m benchmarks $(ARGS)

cluster-up: .venv/.installed
	cluster/local/head.sh up

cluster-down:
	cluster/local/head.sh down

topology: .venv/.installed-dev
	$(BIN)/python -m cluster.local.topology

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed
