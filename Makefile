PYTHON ?= python3
MICROMAMBA ?= micromamba
VENV := .venv
BIN := $(VENV)/bin
PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal
NEW_SQLITE := 3.54

.PHONY: docs demo test test-all lint lowest newest newest-servers windows bench pgvector

demo: $(VENV)/.core
	@$(BIN)/python examples/demo.py

# Needs only Python and make. tests/light.py says what it leaves out.
test: $(VENV)/.with-test
	$(BIN)/python -m pytest --light $(PARALLEL) $(ARGS)

test-all: $(VENV)/.with-test-all
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.with-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lowest: $(VENV)/.with-lowest
	$(BIN)/python -m tests.lowest $(ARGS)

# The core's tests, on SQLite alone. Two files also use `recall`, whose PyStemmer has no wheel for Python 3.15 yet.
CORE_TESTS := tests/api tests/caching tests/codec tests/core tests/engine tests/identity tests/stores tests/processes/test_exit.py tests/processes/test_fork.py
WITH_RECALL := tests/stores/test_contract.py tests/stores/test_encryption.py
ON_SQLITE := -m pytest $(PARALLEL) -m 'not heavy'

newest: build/conda/python3.15/.ready build/conda/python3.14/.ready
	$(call require_new,3.15)
	$(call require_new,3.14)
	build/conda/python3.15/bin/python $(ON_SQLITE) $(CORE_TESTS) $(addprefix --ignore=,$(WITH_RECALL)) $(ARGS)
	build/conda/python3.14/bin/python $(ON_SQLITE) $(WITH_RECALL) $(ARGS)

# It asks the interpreter, which could have loaded the system's SQLite in place of conda-forge's.
require_new = @build/conda/python$(1)/bin/python -c 'import sqlite3, sys; \
	print("Python", sys.version.split()[0], "with SQLite", sqlite3.sqlite_version); \
	new = lambda found, least: found >= tuple(map(int, least.split("."))); \
	new(sys.version_info, "$(1)") and new(sqlite3.sqlite_version_info, "$(NEW_SQLITE)") \
	or sys.exit("Python $(1) and SQLite $(NEW_SQLITE), or newer, are needed: delete build/conda/python$(1)")'

# The stores' contract on the newest servers. The tests find a server on PATH first.
CONTRACT := -m pytest $(PARALLEL) tests/stores/test_contract.py tests/servers/test_large_deletions.py
ON_REDIS := $(CONTRACT) tests/servers/test_redis_syncs.py -k 'redis or cluster'

newest-servers: $(VENV)/.with-test-all build/conda/valkey/.made build/conda/redis8/.made build/conda/pgvector/.made
	PATH="$$(cd build/conda/valkey/bin && pwd -P):$$PATH" $(BIN)/python $(ON_REDIS) $(ARGS)
	PATH="$$(cd build/conda/redis8/bin && pwd -P):$$PATH" $(BIN)/python $(ON_REDIS) $(ARGS)
	PATH="$$(cd build/conda/pgvector/bin && pwd -P):$$PATH" $(BIN)/python $(CONTRACT) -k postgres $(ARGS)

# Windows' own Python, under Wine. Its output must be a pipe, and its input no terminal.
# Two files need a newer mypy or pydantic than Wine 8 can load.
WINDOWS := build/conda/windows
WINDOWS_TESTS := tests/api tests/caching tests/codec tests/core tests/engine tests/admin tests/stores tests/formats \
	--ignore tests/caching/test_typing.py --ignore tests/codec/test_standard.py
WINE := WINEPREFIX="$$(cd $(WINDOWS) && pwd -P)/wine" WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=' \
	WINEPATH="Z:$$(cd $(WINDOWS) && pwd -P)/Library/bin" PYTHONPATH=. wine

windows: SHELL := bash
windows: .SHELLFLAGS := -o pipefail -c
windows: $(WINDOWS)/.ready
	$(WINE) $(WINDOWS)/python.exe examples/demo.py </dev/null 2>&1 | cat
	$(WINE) $(WINDOWS)/python.exe -m pytest --light $(PARALLEL) $(WINDOWS_TESTS) $(ARGS) </dev/null 2>&1 | cat

bench: $(VENV)/.with-bench
	$(BIN)/python -m bench suite $(ARGS)

# Two pips must not install into one environment at once.
.NOTPARALLEL:

# Debian's Python cannot put pip into an environment without a further package, but an outer pip can.
$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: set PYTHON=")'
	$(PYTHON) -m venv $(VENV) || { $(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install pip; }
	@touch $@

$(VENV)/.core: pyproject.toml $(VENV)/.made
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.with-%: pyproject.toml $(VENV)/.made
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# A program from conda-forge gets a folder of its own. To add one, list its packages here and depend on its `.made`.
CONDA_pgvector := 'postgresql>=18' 'pgvector>=0.8'
CONDA_valkey := 'valkey-server>=9'
CONDA_redis8 := 'redis-server>=8'
CONDA_windows := --platform win-64 python=3.11
CONDA_python3.14 := python=3.14 'libsqlite>=$(NEW_SQLITE)' 'pip>=25.1'
CONDA_python3.15 := python=3.15 'libsqlite>=$(NEW_SQLITE)' 'pip>=25.1'

pgvector: build/conda/pgvector/.made

build/conda/%/.made:
	@command -v $(MICROMAMBA) >/dev/null || { echo 'micromamba is needed: install it, or set MICROMAMBA=' >&2; exit 1; }
	rm -rf '$(@D)' && mkdir -p build/conda
	$(MICROMAMBA) create --yes --quiet --prefix "$$(cd build/conda && pwd -P)/$*" --override-channels --channel conda-forge $(CONDA_$*)
	@touch $@

EXTRAS_python3.14 := encryption,postgresql,redis,recall
EXTRAS_python3.15 := encryption,postgresql,redis

build/conda/python3.14/.ready build/conda/python3.15/.ready: build/conda/%/.ready: pyproject.toml build/conda/%/.made
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --group newest --editable '.[$(EXTRAS_$*)]'
	@touch $@

# pip goes by this machine's markers, so what only Windows needs is named here. Wine 8 lacks functions that newer
# builds of NumPy, cryptography and pydantic call.
$(WINDOWS)/.ready: pyproject.toml tests/wine.py $(WINDOWS)/.made $(VENV)/.made
	@command -v wine >/dev/null || { echo 'wine is needed: install it' >&2; exit 1; }
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --upgrade --target $(WINDOWS)/Lib/site-packages \
		--platform win_amd64 --python-version 3.11 --only-binary=:all: '.[recall,encryption,cli]' \
		colorama tzdata 'numpy==2.0.*' 'cryptography==42.*' 'pydantic==2.6.*' \
		hypothesis psutil pytest pytest-asyncio pytest-timeout pytest-xdist
	rm -r $(WINDOWS)/Lib/site-packages/tieredmem
	cp tests/wine.py $(WINDOWS)/Lib/site-packages/sitecustomize.py
	$(WINE) winecfg -v win10 </dev/null 2>&1 | cat
	@touch $@
