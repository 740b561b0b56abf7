PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
INSTALL := $(PIP) install --quiet --constraint constraints.txt
# Tests on Ray often wait for its processes, so three workers keep two cores busy where two do not.
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

HUB_MODELS := sentence-transformers/all-MiniLM-L6-v2 google-bert/bert-base-uncased distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M

OLDEST_RAY := 2.53.0

CORPUS ?= demo
PRESET ?= demo
OUT ?= runs/$(shell basename "$(CORPUS)")

.PHONY: demo bench test test-slow test-faults test-oldest-ray test-quick lint install install-dev install-all lmplz hub-models

demo: install
	$(BIN)/nlo train "$(CORPUS)" --preset "$(PRESET)" --out "$(OUT)" --overwrite
	@echo 'To use these commands: source .venv/bin/activate'

bench: install-all
	$(BIN)/python -m benchmarks.speed "$(CORPUS)" $(if $(ONLY),--only $(ONLY))

test: install-dev
	$(PYTEST) -m "(not fault or everyday) and not slow"

test-slow: install-dev
	$(BIN)/pytest -m slow -n 2

test-faults: install-dev
	$(BIN)/pytest -m fault -n 2

test-oldest-ray: install-dev
	$(PIP) install --quiet --no-deps --upgrade --target .venv/oldest-ray ray==$(OLDEST_RAY)
	PYTHONPATH=$(CURDIR)/.venv/oldest-ray $(PYTEST) -m "ray and (not fault or everyday) and not slow"

test-quick: install-dev
	$(PYTEST) -m "not ray and not hub and not slow"

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

install: .venv/.installed
install-dev: .venv/.installed-dev
install-all: install-dev lmplz hub-models
lmplz: $(BIN)/lmplz

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nlo needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PIP) --version >/dev/null 2>&1 || $(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes some minutes."
	$(INSTALL) --editable ".[explore,hub]"
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) --editable ".[dev,explore,hub,words]"
	touch $@

$(BIN)/lmplz: | .venv/.installed
	bash scripts/build-lmplz.sh $(BIN)

hub-models: install-dev
	$(BIN)/python -c "from sentence_transformers import SentenceTransformer as S; [S(name) for name in '$(HUB_MODELS)'.split()]"
