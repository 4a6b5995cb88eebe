PYTHON ?= python3
BIN := .venv/bin
# With one thread each, the workers do not fight over the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: setup report findings records lab test test-all bench gpu gpu-train gpu-tests gpu-bench

setup: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

report: setup
	@$(BIN)/dgrepro report

findings: setup
	@$(BIN)/python -m dgrepro.book.findings

# The unfinished studies. It skips recorded runs, and may be stopped at any time.
records: setup
	$(BIN)/dgrepro run matchdg/rotated-mnist --scale paper --held-out 30/45 --methods perfmatch,erm
	$(BIN)/dgrepro run extensions/celeba-hb extensions/celeba-ns

lab: setup
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(PYTEST) -m "not slow"

# Then the wheel, the browser, real data and the longer trainings.
test-all: test
	$(PYTEST) -m slow

bench: setup
	@$(BIN)/python -m tests.benchmarks.bench

# These install nothing. Without a finished .venv, they use the Python that the machine came with.
# Training comes first, so that a failing test cannot waste the machine.
GPU_PYTHON = $(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON))
HOURS ?= 0.4
MINUTES ?= $(shell awk 'BEGIN { print 60 * $(HOURS) }')
ARCHIVE ?= results.zip
SCALE ?= paper
gpu:
	@$(MAKE) --no-print-directory --keep-going --jobs=1 gpu-train gpu-tests gpu-bench

gpu-train:
	$(GPU_PYTHON) -m dgrepro gpu --minutes $(MINUTES) --out "$(ARCHIVE)" --scale $(SCALE)

gpu-tests:
	$(GPU_PYTHON) -m tests.cuda $(if $(filter smoke,$(SCALE)),--allow-cpu)

gpu-bench:
	$(GPU_PYTHON) -m tests.benchmarks.bench $(if $(filter smoke,$(SCALE)),--quick --scale laptop)
