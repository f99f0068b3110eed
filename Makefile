# Each target sets up what it needs in .venv. None needs a GPU, a driver or a CUDA toolkit.
PYTHON ?= python3
VENV ?= .venv
SPEC ?= configs/gemm.yaml

BIN := $(VENV)/bin
# The oldest cuda-bindings that ptxgen supports, kept beside the newest for the host tests.
OLD_BINDINGS := $(VENV)/cuda-bindings-13.0

.PHONY: demo test lint benchmark clean

demo: $(VENV)/.ptxgen
	$(BIN)/ptxgen emit $(SPEC) -o build/$(basename $(notdir $(SPEC))).ptx
	$(BIN)/ptxgen verify $(SPEC)
	$(BIN)/ptxgen tune $(SPEC)

test: $(VENV)/.dev
	PTXGEN_OLD_BINDINGS=$(abspath $(OLD_BINDINGS)) $(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/ptxgen lint --strict configs

benchmark: $(VENV)/.dev
	$(BIN)/python -m compileall -q ptxgen
	$(BIN)/python -m benchmarks.no_gpu results/no-gpu.md
	$(BIN)/ptxgen inspect configs -o results/inspect.md >/dev/null

clean:
	rm -rf $(VENV) build

$(VENV)/.ptxgen: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ptxgen needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[tools]'
	touch $@

$(VENV)/.dev: $(VENV)/.ptxgen
	$(BIN)/pip install --quiet --editable '.[tools,dev]'
	$(BIN)/pip install --quiet --upgrade --no-deps --target $(OLD_BINDINGS) 'cuda-bindings==13.0.*; sys_platform != "darwin"'
	touch $@
