# Every target sets up the environments that it needs. `make help` prints the comments that start with ##.
PYTHON ?= python3
export VENV ?= .venv
export PEERS ?= .venv-peers
export TUNIX ?= .venv-tunix
# JAX 0.11 needs Python 3.12.
GPU_PYTHON ?= python3.12
GPU_VENV ?= .venv-gpu
# Public data sets, which are not in the repository.
export DATA ?= data
BIN := $(VENV)/bin
DEV := $(VENV)/.installed-dev
EXPERIMENTS := $(shell $(PYTHON) -m experiments.needs)

# libtpu would otherwise ask a cloud metadata service where it is running.
export TPU_SKIP_MDS_QUERY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

MAKEFLAGS += --no-print-directory
.PHONY: $(shell sed -n 's/^\([a-z-]*\):.*/\1/p' Makefile) $(EXPERIMENTS)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-18s%s\n", $$1, $$2 }' Makefile

quickstart: ## Teach SmolLM2-135M to call tools, after a download; SEED=1 takes another seed
quickstart-vision: ## Teach SmolVLM-256M to count shapes, after a download
smoke: ## Train a tiny random model, with no download
quickstart quickstart-vision smoke: $(VENV)/.installed
	$(BIN)/jaxreflect train --config $(subst -,_,$@) --workdir runs/$@$(if $(SEED),-$(SEED) --config.seed=$(SEED))

experiment: ## List the experiments; NAME=x sets one up and runs it, with the flags in ARGS; so does `make x`
ifdef NAME
	@needs=$$($(PYTHON) -m experiments.needs '$(NAME)') && $(MAKE) $$needs
	$(BIN)/python -m experiments $(NAME) $(ARGS)
else
	@$(PYTHON) -m experiments
endif

$(EXPERIMENTS):
	@$(MAKE) experiment NAME=$@

lint: $(DEV) ## Check style, types and the order of imports between layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(DEV) ## Format the code, and fix what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(DEV) ## Remake the reference pages, and add new public names to the promised ones
	$(BIN)/python -m scripts.reference
	WRITE_KEYS=1 $(BIN)/pytest tests/released -k is_current

keys: docs ## The same as docs

references: $(PEERS)/.installed ## Remake the outputs of transformers in tests/reference/data
	$(PEERS)/bin/python tests/reference/make.py
	$(PEERS)/bin/python tests/reference/vision.py

test: lint ## Lint, then run the everyday tests, offline
	$(BIN)/pytest --numprocesses=2 --dist=worksteal

test-contract: $(DEV) ## Train, resume and shard every method, and check recorded results and released runs
	$(BIN)/pytest --numprocesses=2 -m 'contract or not contract' tests/guard tests/released \
		$(shell grep -rl --include='test_*.py' --exclude-dir=guard --exclude-dir=released mark.contract tests)

test-slow: $(DEV) ## Check readers and verifiers on whole public data sets, which are in DATA
	REAL_MODELS=1 $(BIN)/pytest -m slow -s

test-parity: $(DEV) $(PEERS)/.installed ## Compare real models with transformers, and losses and learning with TRL
	REAL_MODELS=1 PEER_PYTHON=$(PEERS)/bin/python $(BIN)/pytest -m parity -s

test-tpu: $(DEV) $(VENV)/.installed-tpu ## Compile with the TPU compiler, which needs no TPU
	$(BIN)/pytest -m tpu -s

test-gpu-compile: $(GPU_VENV)/.installed ## Compile with the GPU compiler, which needs no GPU
	$(GPU_VENV)/bin/pytest -m gpu -s $(shell grep -rl --include='test_*.py' mark.gpu tests)

test-gpu: $(DEV) $(VENV)/.installed-gpu ## Train and resume every method on one GPU
	ON_GPU=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=16 -m 'contract or not contract' \
		tests/methods/test_contract.py -k bit_for_bit

test-hosts: ## Train with several processes on loopback
test-kills: ## Kill and resume runs and sweeps many times
test-experiments: ## Check the lab model, the stored results' tables and stand-ins for the pod's sweep
test-hosts test-kills test-experiments: test-%: $(DEV)
	$(BIN)/pytest -m $* -s

test-browser: $(DEV) $(VENV)/.installed-browser ## Open reports in Chromium, which must be installed
	$(BIN)/pytest -m browser

test-install: $(DEV) ## Install the package in a new environment outside the checkout
	$(BIN)/pytest -m install

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# JAX 0.12 cannot compile cuDNN's attention without a GPU.
$(GPU_VENV)/.installed: pyproject.toml
	test -x $(@D)/bin/pip || PYENV_VERSION=3.12 $(GPU_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable . pytest 'jax[cuda13]>=0.11,<0.12'
	touch $@

$(PEERS)/.installed: experiments/peers.txt
$(TUNIX)/.installed: experiments/tunix.txt
$(PEERS)/.installed $(TUNIX)/.installed:
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $^
	touch $@
