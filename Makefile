PYTHON ?= python3
BIN := .venv/bin
# With one thread each, the workers do not fight over the cores.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: setup report findings records lab test test-all bench gpu

setup: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@

report: setup
	@$(BIN)/dgrepro report

findings: setup
	@$(BIN)/python -m dgrepro.book.findings

# The longer studies, in order of worth. It skips recorded runs, and may be stopped at any time.
RUN := $(BIN)/dgrepro run
records: setup
	$(RUN) extensions/chars74k-causes extensions/objectives matchdg/chars74k
	$(RUN) extensions/resnet-size
	$(RUN) extensions/full-network
	$(RUN) extensions/search-colored-mnist
	$(RUN) $(foreach set,mnist fashion,$(addsuffix -$(set),matchdg/rotated matchdg/matches matchdg/fractions extensions/why-matchdg))
	$(RUN) matchdg/angles-mnist matchdg/angles-fashion
	$(RUN) matchdg/lenet extensions/candidates
	$(RUN) extensions/chars74k-search matchdg/rotated-mnist-resnet
	$(RUN) extensions/mirror-mnist extensions/mirror extensions/search-dsprites
	$(RUN) drm/colored-mnist --scale paper --methods erm,drm --held-out -90% --draws 1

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

# It installs nothing: without .venv, it uses the Python and the torch that the machine came with.
HOURS ?= 0.4
FOLDER ?= gpu-results
SCALE ?= paper
gpu:
	@$(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.benchmarks.gpu --hours $(HOURS) --folder "$(FOLDER)" --scale $(SCALE)
