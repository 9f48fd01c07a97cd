# Every target installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PYTEST_ARGS ?= -n auto --dist worksteal

GODOT ?= godot
FUZZ_SECONDS ?= 60
# Compiled policies are generated, with long lines of weights.
GDSCRIPT := git ls-files -z '*.gd' ':!*.policy.gd'

.PHONY: demo godot-demo dev test test-slow test-windows test-packaging lint bench soak fuzz samples schema

demo: $(VENV)/.installed
	$(BIN)/policy-bridge demo

godot-demo: $(VENV)/.installed
	$(BIN)/policy-bridge install godot engine_adapters/godot
	"$(GODOT)" --path engine_adapters/godot

dev: $(VENV)/.installed-dev

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PYTEST_ARGS)

test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet "ray[rllib]==2.61.0" skrl==2.1.1 torchrl==0.15.0
	$(BIN)/python -m pip install --quiet --no-deps godot-rl==0.8.2
	$(BIN)/python -m pytest -m slow $(PYTEST_ARGS)
	PATH="$(abspath $(BIN)):$$PATH" .ci/check-corpus --all

test-windows: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" .ci/test-wine

test-packaging: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -m packaging $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(GDSCRIPT) | xargs -0 $(BIN)/gdlint
	$(GDSCRIPT) | xargs -0 $(BIN)/gdformat --check

bench: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet --no-deps ncnn
	$(BIN)/python -m benchmarks

soak: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.soak

fuzz: $(VENV)/.installed-dev
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python -m fuzz.server_requests $(FUZZ_SECONDS)
	for kind in sidecar trace deploy; do $(BIN)/python -m fuzz.files $$kind $(FUZZ_SECONDS) || exit; done
	$(BIN)/python -m fuzz.cpp_client $(FUZZ_SECONDS)
	$(BIN)/python -m fuzz.csharp_replies $(FUZZ_SECONDS)
	$(BIN)/python -m fuzz.godot_replies --seconds $(FUZZ_SECONDS)

samples: $(VENV)/.installed-dev
	$(BIN)/python sample_models/train.py

schema: $(VENV)/.installed-dev
	$(BIN)/python -m bridge.spec > docs/sidecar.schema.json
	$(BIN)/python -m tests.conformance.known_fields

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet $(PIP_ARGS) --editable ".[dev]"
	touch $@ $(VENV)/.installed
