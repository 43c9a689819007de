# Needs only Python 3.11 or later, and make. `make run AGENT=shop.py FLAGS="--port 9000"` serves your own agent.
PYTHON ?= python3
AGENT ?= examples/shop.py
BIN := .venv/bin
TORCH := .venv-torch/bin
PIPECAT := .venv-pipecat/bin
NPM := $(shell command -v npm)
SMART_TURN := .venv/test-data/smart-turn.onnx
KOKORO_VOICE := .venv/test-data/af_heart.bin
OPENAI_JS := .venv/test-data/openai-realtime-agents.js

.PHONY: install run test test-data test-slow test-torch pipecat lint check-wheel

install: .venv/installed
	@scripts/ensure-libgomp $(BIN)/python

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

run: install
	$(BIN)/voice-server serve $(AGENT) $(FLAGS)

# Real models in real time miss their deadlines when another worker takes the cores, so those tests run alone.
test: test-data
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m 'not slow and not alone'
	$(BIN)/pytest -m 'alone and not slow'

# Further runs of real models that `make test` also covers.
test-slow: test-data
	$(BIN)/pytest -m slow

# In an environment of its own, so that .venv stays free of torch. It is not part of CI.
test-torch:
	test -x $(TORCH)/pip || $(PYTHON) -m venv .venv-torch
	$(TORCH)/pip install --disable-pip-version-check --constraint constraints-torch.txt --editable '.[coqui,moshi,silero]' pytest pytest-timeout
	$(TORCH)/pip install --disable-pip-version-check --constraint constraints-torch.txt --no-deps moshi sentencepiece  # its own pins are for a GPU
	$(TORCH)/pytest -o addopts=--import-mode=importlib tests/with_torch

# The peer of `python -m benchmarks.comparison`, in an environment of its own. It is not part of CI.
pipecat:
	test -x $(PIPECAT)/pip || $(PYTHON) -m venv .venv-pipecat
	$(PIPECAT)/pip install --disable-pip-version-check --constraint constraints-pipecat.txt 'pipecat-ai[webrtc,whisper,piper,deepgram,openai]' fastapi uvicorn

test-data: install $(SMART_TURN) $(if $(NPM),$(OPENAI_JS) $(KOKORO_VOICE))
	$(BIN)/voice-server models fetch --tools
	$(BIN)/voice-server models fetch --recogniser faster-whisper
	$(if $(NPM),$(BIN)/voice-server models fetch --synthesiser kokoro --voice $(KOKORO_VOICE))

# Its makers' wheel holds a copy, so the tests need no access to its repository.
$(SMART_TURN): | .venv/installed
	$(BIN)/python -m pip download --disable-pip-version-check --quiet --no-deps --dest $(@D) pipecat-ai==1.15.0
	$(BIN)/python -m zipfile --extract $(@D)/pipecat_ai-*.whl $(@D)/wheel
	mv $(@D)/wheel/pipecat/audio/turn/smart_turn/data/smart-turn-v3.2-cpu.onnx $@
	rm -r $(@D)/wheel $(@D)/*.whl

# Its makers' npm package holds the voices too.
$(KOKORO_VOICE): | .venv/installed
	mkdir -p $(@D)
	cd $(@D) && npm pack --silent kokoro-js@1.2.1
	tar -xzOf $(@D)/kokoro-js-*.tgz package/voices/$(@F) > $@.part
	mv $@.part $@
	rm $(@D)/kokoro-js-*.tgz

$(OPENAI_JS): | .venv/installed
	mkdir -p $(@D)
	cd $(@D) && npm pack --silent @openai/agents-realtime@0.20.0
	tar -xzOf $(@D)/openai-agents-realtime-*.tgz package/dist/bundle/openai-realtime-agents.umd.js > $@.part
	mv $@.part $@
	rm $(@D)/openai-agents-realtime-*.tgz

check-wheel: install
	$(BIN)/python scripts/check_wheel.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npx --yes @biomejs/biome@2.6.11 ci
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
