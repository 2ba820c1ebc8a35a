PYTHON ?= python3
BIN = .venv/bin

.PHONY: lab test test-model lint bench

lab: .venv/.lab
	$(BIN)/jupyter lab $(LAB_ARGS) $(firstword $(sort $(wildcard notebooks/01*.ipynb)))

test: .venv/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(TEST_ARGS)

test-model: .venv/.test .venv/.model
	$(BIN)/python -m pytest tests/notebooks/local_model.py

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict procnb

bench: .venv/.bench
	$(BIN)/python -m tests.benchmarks $(BENCH_ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

# One stamp for each extra in pyproject.toml.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
