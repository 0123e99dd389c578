# Each target does its own set-up: a virtual environment in .venv, and the servers that it needs.
PYTHON ?= python3
SETTING ?= quick
LOWER_BOUND_TESTS ?= tests/integration/test_dependencies.py tests/e2e/test_connections.py tests/e2e/test_access.py tests/e2e/test_service.py
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/bin

.PHONY: install demo bytecode servers unit test lint lower-bounds benchmarks performance reproduce chart image faults-s3 faults-kafka

install: .venv/.installed
	@scripts/ensure redis

demo: install
	@.venv/bin/latentwatch demo

# The tests start hundreds of processes. Where Python may not write bytecode, each would compile the package again.
bytecode: .venv/.dev-installed
	@.venv/bin/python -m compileall -q app client

servers: | .venv/bin/pip
	@scripts/ensure redis prometheus alertmanager chromium curl gzip openssl ps
	@scripts/ensure seaweedfs || { test -z "$$CI" && echo "The tests of object stores will be skipped."; }

# These need no server.
unit: bytecode
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadfile tests/unit

test: bytecode servers
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev-installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache --no-logo

# Not part of CI: it installs a second environment, with the oldest release of each dependency that we allow.
lower-bounds:
	@scripts/ensure redis curl gzip openssl ps
	$(PYTHON) -m venv --clear build/lowest
	$(PYTHON) scripts/lower_bounds.py > build/lowest/constraints.txt
	build/lowest/bin/pip install --quiet --no-compile --constraint build/lowest/constraints.txt \
		--editable . --editable client pytest pytest-timeout hypothesis openpyxl pyyaml
	OMP_NUM_THREADS=1 build/lowest/bin/pytest $(LOWER_BOUND_TESTS)

# The next four are not part of CI, because they are slow to install or to run.
chart: install .venv/.dev-installed
	@scripts/ensure helm kubectl kube-apiserver etcd openssl seaweedfs
	OMP_NUM_THREADS=1 .venv/bin/pytest tests/e2e/chart/check_*.py

image:
	@scripts/ensure buildah debootstrap
	docker/check-image $(WHEELS)

faults-s3: install .venv/.dev-installed
	@scripts/ensure seaweedfs ps
	.venv/bin/python benchmarks/faults.py --s3 --changes --faults 17 --no-problem

faults-kafka: install .venv/.dev-installed
	.venv/bin/python benchmarks/faults.py --kafka --faults 100 --no-problem

benchmarks: install .venv/.dev-installed
	@test -n "$(DATA)" || { echo "usage: make benchmarks DATA=DIR (see docs/benchmarks.md)"; exit 2; }
	@PYTHON=$(PYTHON) scripts/peers
	.venv/bin/python benchmarks/messy.py --data "$(DATA)"
	.venv/bin/python benchmarks/figures.py --data "$(DATA)"
	.venv/bin/python benchmarks/replay.py --data "$(DATA)"
	.venv/bin/python benchmarks/text.py --data "$(DATA)"
	.venv/bin/python benchmarks/photos.py --data "$(DATA)"
	.venv/bin/python benchmarks/batches.py --data "$(DATA)" --seed 1

performance: install .venv/.dev-installed
	@scripts/ensure ps
	@PYTHON=$(PYTHON) scripts/peers
	.venv/bin/python benchmarks/performance.py

reproduce: .venv/.dev-installed
	@test -n "$(DATA)" || { echo "usage: make reproduce DATA=DIR [SETTING=full] (see docs/papers.md)"; exit 2; }
	.venv/bin/python benchmarks/reproduce.py --data "$(DATA)" --setting "$(SETTING)"

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "latentwatch needs Python 3.11 or later: make PYTHON=...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/ensure venv
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[demo]' --editable client
	@touch $@

.venv/.dev-installed: .venv/.installed
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[demo,dev,bench,gpu,encoders,kafka]'
	@touch $@
