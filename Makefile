PYTHON ?= python3
BIN = .venv/bin
WORKERS ?= 3
INSTALL ?= $(BIN)/python -m pip install

.PHONY: lab test quick test-model test-course lint bench

lab: .venv/.lab
	$(BIN)/jupyter lab $(LAB_ARGS) $(firstword $(sort $(wildcard notebooks/01*.ipynb)))

test: .venv/.test
	$(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup --no-loadscope-reorder $(TEST_ARGS)

# Those that need no kernel, browser or server, and start no other process.
quick: .venv/.test
	$(MAKE) test WORKERS=2 TEST_ARGS="$(addprefix tests/,builder engine fixtures runtime timeline values views test_layers.py) \
		$(addprefix --ignore tests/timeline/test_,processes.py files.py failed_writes.py)"

test-model: .venv/.test .venv/.model
	$(BIN)/python -m pytest tests/calls/local_model.py

test-course: .venv/.test
	$(BIN)/python -m pytest tests/browser/your_turn.py

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict procnb
	cat procnb/views/static/*.js procnb/views/static/page/*.js | $(BIN)/deno lint --config deno.json --ext js -

bench: .venv/.bench
	$(BIN)/python -m tests.benchmarks $(BENCH_ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

# One stamp for each extra in pyproject.toml.
.venv/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@
