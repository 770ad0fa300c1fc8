PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.tutorlib-installed
PYTEST := $(BIN)/python -m pytest
MEMCHECKED := tests/test_attention.py tests/test_attention_gradients.py tests/test_decode.py \
	tests/test_linear_attention.py tests/test_hopper.py -k "not memory_for_both"

.PHONY: lab setup test test-gpu memcheck lint release-check record figures bench bench-predictions bench-grading

lab: $(READY)
	$(BIN)/tutorlib doctor || true
	$(BIN)/jupyter lab notebooks/00_start_here.ipynb --ServerApp.root_dir=. $(LAB_FLAGS)

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@test -x $(BIN)/python || $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"Python 3.11 or later is needed. Name one, as in: make lab PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Notebooks run one at a time, because on a GPU they would disturb each other's timings.
test: lint
	$(PYTEST) -n auto --maxprocesses 8 tests $(REQUIRE)
	$(PYTEST) --nbval-lax --nbval-current-env notebooks $(REQUIRE)

test-gpu: $(READY)
	$(MAKE) test REQUIRE=--require-gpu

# Without the caching allocator every tensor is an allocation of its own, whose end can be checked.
# It is one process, because compute-sanitizer crashed on pytest's parallel workers.
memcheck: $(READY)
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --error-exitcode 1 \
		--target-processes application-only --kernel-name 'regex=^[a-z_]+_kernel$$' \
		$(PYTEST) --require-gpu -m gpu $(MEMCHECKED)

release-check: $(READY)
	$(BIN)/tutorlib release-check

record: $(READY)
	$(BIN)/tutorlib record --stale

figures: $(READY)
	$(BIN)/tutorlib figures

bench: $(READY)
	$(BIN)/python benchmarks/rivals.py $(if $(ONLY),--only $(ONLY))

bench-predictions: $(READY)
	$(BIN)/python benchmarks/predictions.py

bench-grading: $(READY)
	$(BIN)/python benchmarks/grading.py
