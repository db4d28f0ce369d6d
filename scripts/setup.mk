# What the build and the tests need from outside this repository.

BUILD_PACKAGES := ca-certificates gcc git libc6-dev libevent-dev liblzma-dev \
  libssl-dev libzstd-dev make patch pkg-config python3 zlib1g-dev
LINT_PACKAGES := clang-format shellcheck
TEST_PACKAGES := curl dpkg-dev gpg gpg-agent iproute2 libfaketime obfs4proxy openssl torsocks valgrind

TOR_VERSION := $(shell scripts/locked tor version)
TOR_TARBALL := $(BUILD)/downloads/$(shell scripts/locked tor file)

PYTHON := $(BUILD)/venv/bin/python
VENV := $(BUILD)/venv/installed

.PHONY: setup setup-lint setup-test debian-tor install-gramine

setup:
	@scripts/install-packages $(BUILD_PACKAGES) $$(scripts/missing-rust cargo)

setup-lint: setup
	@scripts/install-packages $(LINT_PACKAGES) $$(scripts/missing-rust clippy fmt)

setup-test: setup
	@scripts/install-packages $(TEST_PACKAGES)

# The sum is checked on every run, because a file placed by hand can have any
# date. A good file is not touched, so nothing that depends on it is rebuilt.
$(TOR_TARBALL): FORCE | setup
	@scripts/download tor $(@D)

# roughly, the tests' Roughtime server, asks for Python 3.12 but runs on Debian's 3.11.
$(VENV): requirements.txt | setup
	@scripts/install-packages python3-venv
	/usr/bin/python3 -m venv --clear $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --ignore-requires-python --requirement $<
	touch $@

debian-tor: | setup
	@scripts/unpack-debian tor $(BUILD)/debian-tor

install-gramine: ## Add Gramine's apt source, and install Gramine
	scripts/install-gramine
