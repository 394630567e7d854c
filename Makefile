PYTHON ?= python3
VENV ?= .venv
PINS ?=
BIN := $(VENV)/bin

.PHONY: run install test test-all lint chromium test-firefox test-zerogpu-versions families exports gpu-check bench diagnoses soak examples screenshot deploy

run: $(VENV)/.runtime
	$(BIN)/python app.py

install: $(VENV)/.tools

# Two workers share the cores, so torch's idle threads must sleep and not spin.
# The source is compiled first, since some thirty servers would each do so where Python may write no bytecode.
test: lint chromium
	node --test tests/js/*.test.js
	$(BIN)/python -m compileall -q runtime rl service ui
	OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n 2 --dist loadgroup --no-loadscope-reorder

test-all: test

lint: install node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npx biome ci
	npx tsc

chromium: install
	sh scripts/chromium.sh $(BIN)/python

# Later versions of Playwright send a command that Firefox ESR does not know.
test-firefox: install node_modules/.installed
	$(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/firefox playwright==1.58.0
	PYTHONPATH=$(VENV)/firefox $(BIN)/python -m pytest --firefox -m main_job

# The Python and torch that ZeroGPU lists, in an environment of their own.
test-zerogpu-versions:
	$(MAKE) test PYTHON=python3.12 VENV=.venv-zerogpu PINS='"torch==2.11.*"'

families: install
	$(BIN)/python -m tests.families $(ONLY)

exports: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python -m scripts.exports $(ONLY)

gpu-check: install
	$(BIN)/python -m bench.gpu_check

bench: chromium
	$(BIN)/python -m bench $(ONLY)

diagnoses: install
	$(BIN)/python -m bench.diagnoses $(SEED)

soak: install
	$(BIN)/python -m bench soak

examples: install
	$(BIN)/python -m scripts.examples $(ONLY)

screenshot: chromium
	$(BIN)/python -m scripts.screenshot

deploy: $(VENV)/.runtime
	$(BIN)/python -m scripts.deploy $(SPACE) $(if $(HARDWARE),--hardware $(HARDWARE))

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tokenglass needs Python 3.11 or newer: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

node_modules/.installed: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

$(VENV)/.runtime: requirements.txt | $(BIN)/python
	sh scripts/cpu_torch.sh $(BIN)/python $(PINS)
	$(BIN)/python -m pip install -r requirements.txt $(PINS)
	touch $@

$(VENV)/.tools: requirements-dev.txt $(VENV)/.runtime
	$(BIN)/python -m pip install -r requirements-dev.txt $(PINS)
	touch $@
