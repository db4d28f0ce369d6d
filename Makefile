# The front door. Each folder keeps its own rules; see docs/building.md.

BUILD := build
JOBS ?= $(shell nproc)
LANES ?= 4
CARGO := $(CURDIR)/scripts/cargo
ISOLATED := $(CURDIR)/scripts/loopback-only

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help build build-tor demo check test test-parts lint clean FORCE
MAKEFLAGS += --no-builtin-rules

include scripts/setup.mk
include ansible/ansible.mk
include dashboards/dashboards.mk
include enclave/stack/mtcp/mtcp.mk
include enclave/sockets/sockets.mk
include enclave/stack/stack.mk
include enclave/tls/tls.mk
include enclave/tor/tor.mk
include enclave/web/web.mk
include host/emulator/emulator.mk
include host/forwarder/forwarder.mk
include host/host.mk
include host/libssl/libssl.mk
include manifests/image.mk
include packaging/packaging.mk
include pir-plugin/pir.mk
include scripts/audit/audit.mk
include smm-firmware/firmware.mk
include tests/bench/bench.mk
include tests/fuzz/fuzz.mk
include tests/guest/guest.mk
include tests/harness/backends.mk
include tests/hosts/hosts.mk
include tests/release.mk
include tests/soak/soak.mk

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z][a-z%-]*:.*## / { printf "  %-20s %s\n", $$1, $$2 }' \
	  $(MAKEFILE_LIST)

build: build-tor web-image tls-image libssl ## Build the tunic command and the enclave images

build-tor: $(BUILD)/bin/tunic $(OTHER_TORS) image debian-tor

demo: build-tor ## Run an attested private Tor network [PLATFORM=native|direct|emulated|sgx]
	@scripts/install-packages curl
	$(BUILD)/bin/tunic demo $(if $(PLATFORM),--platform $(PLATFORM))

# The tests run without a network, so all that they need comes first.
test-parts: build deb test-hosts monitoring-tools firmware-tests pir-probes $(VENV) \
  $(if $(CAN_SIGN),emulator sign sign-web sign-tls) | setup-test

# One Rust test needs the quotes of real machines, and is listed as ignored without them.
RUST_TESTS = $(CARGO) test --workspace --locked \
  $(if $(NO_SKIPS)$(wildcard ../shared/quotes),-- --include-ignored)

# Each lane has a network namespace of its own, and takes one test file at a time.
PYTEST = $(if $(PLATFORM),TUNIC_TEST_PLATFORM=$(PLATFORM)) $(ISOLATED) $(PYTHON) -m pytest \
  --dist loadfile --no-loadscope-reorder \
  --tx '$(LANES)*popen//python=scripts/loopback-only $(PYTHON)' $(if $(NO_SKIPS),--no-skips) $(PYTEST_ARGS)

# The test files that need nothing beyond `make build`, and take seconds.
QUICK := docs enclave_config image import links manifest policy_cli reload socket_layer torrc \
  verify_quotes

check: build $(VENV) | setup-test ## The two-minute subset: the Rust tests and the quick test files
	$(RUST_TESTS)
	$(PYTEST) $(QUICK:%=tests/test_%.py)

test: lint test-parts ## Lint and run all tests [PLATFORM=...] [LANES=4] [PYTEST_ARGS=...]
	$(RUST_TESTS)
	$(PYTEST)

lint: $(VENV) | setup-lint ## Check format, lints and types in every language
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	scripts/list-sources c | xargs -0r clang-format --dry-run --Werror
	scripts/list-sources shell | xargs -0r shellcheck --external-sources
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	scripts/list-sources python | sed -zE '/(^|\/)tests\/|^ansible\//d' | xargs -0r $(PYTHON) -m mypy

clean: ## Remove everything built; keep the downloads
	[ ! -d $(BUILD) ] || find $(BUILD)/ -mindepth 1 -maxdepth 1 ! -name downloads -exec rm -rf {} +
