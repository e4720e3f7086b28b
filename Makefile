PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-gpu demo-model onset-model

demo: .venv/train
	mkdir -p demo
	cd demo && $(BIN)/python -m export --int8 --data simulated && $(BIN)/powerrt --demo --model models/edge.int8.onnx

test: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Run it in an environment that has the GPU packages; see docs/gpu.md.
test-gpu:
	$(PYTHON) -m pytest -m gpu tests/runtime/engines/test_gpu.py

demo-model: .venv/train
	mkdir -p demo
	cd demo && $(BIN)/python -m export --int8 --data simulated --out ../runtime/demo.onnx

# POWERIDS is a clone of https://github.com/SafeNetIoT/PowerIDS.
onset-model: .venv/train
	$(BIN)/python -m train.models.plug.pretrain $(POWERIDS)

.venv/train .venv/dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[$(@F),web]"
	$(BIN)/pip uninstall --quiet --yes openvino-telemetry 2>/dev/null
	touch .venv/train $@
