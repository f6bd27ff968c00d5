# Needs only make and Python. The first run builds .venv from uv.lock, with the Python that
# .python-version names; uv fetches that one if the machine lacks it.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed

export UV_SYSTEM_CERTS ?= 1

.PHONY: demo install test lint golden bench bench-devices calibrate lock
.DELETE_ON_ERROR:

demo: $(INSTALLED)
	@mkdir -p build
	$(BIN)/qvrc emit "Reaction ~ Days + (Days | Subject)" examples/data/sleepstudy.csv -o build/sleep.qvr
	@grep -v '^# qvrc:' build/sleep.qvr
	$(BIN)/qvrc fit build/sleep.qvr --data examples/data/sleepstudy.csv

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

golden: $(INSTALLED)
	QVRC_RENEW=1 $(BIN)/pytest -q tests/compiler/test_goldens.py

bench calibrate: export PATH := $(CURDIR)/$(BIN):$(PATH)

bench: $(INSTALLED)
	$(BIN)/python -m bench.run $(ARGS)

bench-devices: $(INSTALLED)
	$(BIN)/python -m bench.devices $(ARGS)

calibrate: $(INSTALLED)
	$(BIN)/python -m bench.calibrate $(ARGS)

lock: $(UV)
	$(UV) lock $(ARGS)

# Compiled bytecode keeps the first command as quick as the second.
$(INSTALLED): pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --frozen --inexact --compile-bytecode
	@touch $@

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet --disable-pip-version-check "uv>=0.14,<0.15"
