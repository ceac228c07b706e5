PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test test-cluster lint bench gpu-check cluster-up cluster-down topology

quickstart: .venv/.installed
	$(BIN)/reap run quickstart $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --ignore tests/cluster \
		--ignore tests/gpu/test_on_ray.py $(ARGS)

test-cluster: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/cluster $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: .venv/.installed-dev
	$(BIN)/python -m benchmarks.gpu_check

cluster-up: .venv/.installed
	cluster/local/head.sh up

cluster-down:
	cluster/local/head.sh down

topology: .venv/.installed-dev
	$(BIN)/pytest tests/cluster/test_hosts.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps --constraint constraints.txt easyfsl
	touch $@ .venv/.installed
