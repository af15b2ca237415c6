# Every target sets up .venv first. Choose its interpreter with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/.installed
LAYERS := program hardware verifier synthesis server
TYPED := build/typed
LOWEST := build/lowest
LOWEST_TESTS ?= tests/server tests/tilewright tests/program tests/verifier/test_compare.py

.PHONY: demo setup torch jax triton test test-triton test-lowest lint format bench bench-cpu bench-gpu bench-xla

demo: $(INSTALLED)
	"$(BIN)/tilewright" optimize examples/rmsnorm_matmul.py

setup: $(INSTALLED)

# It is large, so no other target but bench-cpu installs it. Without it, its tests are skipped.
torch: $(INSTALLED)
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt torch==2.13.0

# Likewise.
jax: $(INSTALLED)
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt jax

triton: torch
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt triton

# Under PYTHONDONTWRITEBYTECODE, each of the tests' many processes would compile edited modules anew.
test: $(INSTALLED)
	@"$(BIN)/python" -m compileall -q $(LAYERS) tilewright
	"$(BIN)/python" -m pytest --numprocesses 2 --dist loadfile

# What is too long for `make test`, and needs no GPU.
test-triton: triton
	"$(BIN)/python" benchmarks/gpu/compiling.py
	TRITON_INTERPRET=1 "$(BIN)/python" benchmarks/random_programs.py --target h100 \
		--strategy heuristic --seeds 20:40 --jobs 2

# Checks the lower bounds in pyproject.toml: each dependency at its own, in a scratch environment.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra cluster pyproject.toml --output-file $(LOWEST)/versions.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/versions.txt \
		--editable ".[cluster,dev]"
	$(LOWEST)/bin/python -m pytest $(LOWEST_TESTS)

# mypy and import-linter do not read the package-dir mapping, so links lay out the installed tree.
lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	@rm -rf $(TYPED)/tilewright && mkdir -p $(TYPED)/tilewright
	@for path in $(filter-out %/__pycache__,$(wildcard tilewright/*)) $(LAYERS); do \
		ln -s "../../../$$path" $(TYPED)/tilewright/; \
	done
	cd $(TYPED) && "$(BIN)/mypy" --config-file ../../pyproject.toml --strict -p tilewright
	cd $(TYPED) && "$(BIN)/lint-imports" --no-logo --no-cache ../../pyproject.toml

format: $(INSTALLED)
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

bench: $(INSTALLED)
	PATH="$(BIN):$$PATH" "$(BIN)/python" benchmarks/suite.py

# Pass it flags as in `make bench-cpu FLAGS="matmul softmax --no-cache"`.
bench-cpu: torch
	PATH="$(BIN):$$PATH" "$(BIN)/python" benchmarks/cpu/contest.py $(FLAGS)

# It needs a GPU, and the gpu extra in .venv with a CUDA build of torch.
bench-gpu: $(INSTALLED)
	"$(BIN)/python" benchmarks/gpu/contest.py $(FLAGS)

# As in `make bench-xla FLAGS="conv pad.negative --unproved"`.
bench-xla: $(INSTALLED)
	PATH="$(BIN):$$PATH" "$(BIN)/python" benchmarks/xla_rules/run.py $(FLAGS)

$(INSTALLED): pyproject.toml constraints.txt
	@test -x "$(BIN)/pip" || { \
		$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
			"Tilewright needs Python 3.11 or newer. Name one: make PYTHON=python3.11")' && \
		$(PYTHON) -m venv .venv; }
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable ".[cluster,dev]"
	@"$(BIN)/python" -m compileall -q $(LAYERS) tilewright
	@touch $@
