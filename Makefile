PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.tutorlib-installed
WORKERS ?= 8
NEWEST := $(VENV)/newest-triton
PYTEST := $(BIN)/python -m pytest
PARALLEL := $(PYTEST) -n auto --maxprocesses $(WORKERS) --dist worksteal
EVERY_LESSON := -n auto --maxprocesses $(WORKERS) --dist loadfile \
	--nbval-lax --nbval-current-env notebooks
LESSONS := $(PYTEST) $(EVERY_LESSON)
ON_ANY_STACK := tests/end_to_end/test_in_a_kernel.py
REPOSITORY ?= $(shell git remote get-url origin)

.PHONY: lab setup lint test test-fast test-all test-newest test-colab test-unpinned test-gpu \
	test-as test-cards memcheck release-check hold-release record render figures colab screenshot \
	site wheel bench bench-predictions bench-grading bench-sliders

lab: $(READY)
	$(BIN)/tutorlib doctor || true
	$(BIN)/tutorlib lab my-lessons -- $(LAB_FLAGS)

setup: $(READY)

# pip would compile the packages on one core. A few of their files are for a later Python, and fail.
$(READY): pyproject.toml constraints.txt
	@test -x $(BIN)/python || $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"Python 3.11 or later is needed. Name one, as in: make lab PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --no-compile -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' $(VENV)/lib || true
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(PARALLEL) -m "not exhaustive" tests
	$(LESSONS)

test-all: lint
	$(PARALLEL) tests
	$(LESSONS)
	$(MAKE) test-newest test-colab test-unpinned

test-fast: $(READY)
	$(PARALLEL) -q -m "not slow and not exhaustive and not gpu" tests

# The newest Triton goes into a folder of its own, which then hides the pinned one.
test-newest: $(READY)
	rm -rf $(NEWEST)
	$(BIN)/python -m pip install --no-deps --target $(NEWEST) triton
	PYTHONPATH=$(abspath $(NEWEST)) $(PARALLEL) -m "any_triton and not gpu" tests

# Each of these two makes an environment of its own, of about 6 GB, and removes it if all goes well.
test-colab: OTHER := $(VENV)/colab
test-colab: PINS := tests/end_to_end/colab_pins.txt
test-colab: $(READY)
	$(BIN)/python -m venv --clear $(OTHER)
	$(OTHER)/bin/pip install -q --no-compile -r $(PINS)
	$(OTHER)/bin/pip install -q --no-compile . nbval pytest-xdist
	$(OTHER)/bin/pip install -q --no-index --dry-run -r $(PINS)
	$(OTHER)/bin/python -m pytest $(ON_ANY_STACK)
	$(OTHER)/bin/python -m pytest $(EVERY_LESSON)
	rm -rf $(OTHER)

test-unpinned: OTHER := $(VENV)/unpinned
test-unpinned: $(READY)
	$(BIN)/python -m venv --clear $(OTHER)
	$(OTHER)/bin/pip install -q --no-compile . nbval pytest-xdist
	$(OTHER)/bin/python -m pytest $(ON_ANY_STACK)
	$(OTHER)/bin/python -m pytest $(EVERY_LESSON)
	rm -rf $(OTHER)

test-gpu: $(READY)
	$(PARALLEL) --require-gpu -m gpu tests
	$(LESSONS) --require-gpu

# On a newer GPU, as in: make test-as CARD=T4. It checks values, and that nothing stops.
test-as: IMITATING = TUTORLIB_IMITATED="$(CARD)" PYTHONPATH=$(abspath tools/imitation):$$PYTHONPATH
test-as: $(READY)
	$(IMITATING) $(PARALLEL) --require-gpu -m gpu tests
	$(IMITATING) $(LESSONS) --require-gpu

test-cards: test-gpu
	$(MAKE) test-as CARD=T4
	$(MAKE) test-as CARD=L4

# Without the caching allocator every tensor is an allocation of its own, whose end can be checked.
# It is one process, because compute-sanitizer crashed on pytest's parallel workers. With the host's
# backtraces on, it hangs when one of Python's threads allocates while another launches.
memcheck: $(READY)
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --error-exitcode 1 \
		--show-backtrace device \
		--launch-timeout 0 --target-processes application-only --kernel-name 'regex=^[a-z_]+_kernel$$' \
		$(PYTEST) --require-gpu -m "gpu and memcheck and not allocator" tests

release-check: $(READY)
	$(BIN)/tutorlib release-check

hold-release: $(READY)
	$(BIN)/python tools/hold_release.py

record: $(READY)
	$(BIN)/tutorlib record --stale

render: $(READY)
	$(BIN)/tutorlib render

figures: $(READY)
	$(BIN)/tutorlib figures

colab: $(READY)
	$(BIN)/tutorlib colab --repository "$(REPOSITORY)"

screenshot: $(READY)
	$(BIN)/python tools/screenshot.py figures/tile_explorer.png

site: $(READY)
	rm -rf build/site
	$(BIN)/sphinx-build -q -W --keep-going -E -c site -d build/doctrees . build/site
	@echo "Open build/site/index.html, or serve that folder."

wheel: $(READY)
	$(BIN)/python -m hatchling build -t wheel

bench: $(READY)
	$(BIN)/python benchmarks/rivals.py $(if $(ONLY),--only $(ONLY))

bench-predictions: $(READY)
	$(BIN)/python benchmarks/predictions.py

bench-grading: $(READY)
	$(BIN)/python benchmarks/grading.py

bench-sliders: site
	PYTHONPATH=tools $(BIN)/python benchmarks/sliders.py
