PYTHON ?= python3
MICROMAMBA ?= micromamba
BIN := .venv/bin

.PHONY: docs demo test lint lowest bench pgvector

demo: .venv/.core
	@$(BIN)/python examples/demo.py

test: .venv/.with-test .venv/.with-bench
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.with-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lowest: .venv/.with-lowest
	$(BIN)/python -m tests.lowest $(ARGS)

bench: .venv/.with-bench
	$(BIN)/python -m bench suite $(ARGS)

# Two pips must not install into one environment at once.
.NOTPARALLEL:

# Debian's Python cannot put pip into an environment without a further package, but an outer pip can.
.venv/.made:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: set PYTHON=")'
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install pip; }
	@touch $@

.venv/.core: pyproject.toml .venv/.made
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.with-%: pyproject.toml .venv/.made
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# A program from conda-forge gets a folder of its own. To add one, list its packages here and depend on its `.made`.
CONDA_pgvector := postgresql 'pgvector>=0.8'

pgvector: build/conda/pgvector/.made

build/conda/%/.made:
	@command -v $(MICROMAMBA) >/dev/null || { echo 'micromamba is needed: install it, or set MICROMAMBA=' >&2; exit 1; }
	rm -rf '$(@D)' && mkdir -p build/conda
	$(MICROMAMBA) create --yes --quiet --prefix "$$(cd build/conda && pwd -P)/$*" --override-channels --channel conda-forge $(CONDA_$*)
	@touch $@
