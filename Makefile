# Each target builds its own virtual environment; all it needs is Python 3.10 or newer.
#
#   make demo [INPUT=file.jsonl KEY=field]   the whole path on this machine, checked
#   make test [ARGS="-k name"]               lint, types and tests; ARGS go to pytest
#   make bench [ARGS=...]                    against stock Faust; needs Java 17 and Maven
#   make chaos [ARGS=...]                    faults on three brokers; needs Java 17 and Maven

PYTHON ?= python3

# Taken literally and passed through the environment, so that any file name works.
export DEMO_INPUT := $(value INPUT)
export DEMO_KEY := $(value KEY)
unexport INPUT KEY

.PHONY: demo test bench chaos clean

demo: .venv-demo/ready
	@.venv-demo/bin/python -m examples.demo --input="$$DEMO_INPUT" --key="$$DEMO_KEY"

# setuptools would put files left in build/ into the wheel.
test: .venv-tox/ready
	rm -rf build
	.venv-tox/bin/tox run-parallel --notest --parallel-no-spinner
	.venv-tox/bin/tox run-parallel --skip-pkg-install --parallel-no-spinner -e lint,types,aiokafka015 -- $(ARGS)
	.venv-tox/bin/tox run --skip-pkg-install -e tests -- $(ARGS)

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

chaos: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.chaos $(ARGS)

clean:
	rm -rf .venv-demo .venv-bench .venv-tox .tox build dist *.egg-info

.venv-demo/ready: PACKAGES = --editable ".[demo]"
.venv-bench/ready: PACKAGES = --editable ".[bench]"
.venv-tox/ready: PACKAGES = "tox>=4"

.venv-%/ready: setup.cfg
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("faust_ext needs Python 3.10 or newer. Name one with PYTHON=, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(PACKAGES)
	@touch $@
