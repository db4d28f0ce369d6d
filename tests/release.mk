# The gate before a release: every test, in each build and on each platform that it needs.

# The test files whose nodes do something else under the SGX loader than under gramine-direct.
ON_EMULATED := admission confined_keys dishonest_operator enclave_config gateway handover import life_cycle links \
  libssl libssl_hostile lookups passphrase private_directory rogue_authority secrecy sockets stack_enclave tls_fronting \
  tunnel_relay verify_https web web_headers web_key web_site

# The last release, from which users upgrade.
PREVIOUS_COMMIT := b29064b29cefbe1f34e142b2370177c5a5c8aea9
PREVIOUS := $(BUILD)/previous-release

.PHONY: test-release test-emulated test-mtcp test-upgrade test-faults test-intel previous-release

# MTCP_DIR changes the images, so only one step sees it, and the next builds them again without.
# Nor may a leftover variable narrow a step.
UNSET := MTCP_DIR PYTEST_ADDOPTS TUNIC_TEST_PLATFORM TUNIC_EMULATOR_TSC
STEP = env $(UNSET:%=-u %) $(MAKE) NO_SKIPS=1 MTCP_DIR= PLATFORM= PYTEST_ARGS=

test-release: ## Run everything, and fail on any skip; needs root, Gramine and MTCP_DIR
	@[ -n "$(MTCP_DIR)" ] || { echo "error: mTCP's tests need MTCP_DIR; see enclave/stack/mtcp/README.md." >&2; exit 1; }
	$(STEP) test-mtcp MTCP_DIR='$(MTCP_DIR)'
	TUNIC_TEST_CUTS=200 $(STEP) test PYTEST_ARGS='-m "not mtcp"'
	$(STEP) test-emulated PYTEST_ARGS='-m "not mtcp"'
	$(STEP) test-upgrade
	$(STEP) test-faults
	$(STEP) test-intel
	$(STEP) test-upstream fuzz-targets
	$(STEP) check-release

test-emulated: override PLATFORM := emulated
test-emulated: test-parts emulator chromium ## Run the tests of nodes under Gramine's SGX loader
	$(PYTEST) $(ON_EMULATED:%=tests/test_%.py) \
	  tests/test_demo.py::test_the_public_demo_browses_over_attested_hops_and_contacts_nothing_else \
	  tests/faults/test_libssl_browser.py \
	  tests/test_web_memory.py::test_a_crowd_that_would_fill_the_enclave_is_cut_and_the_server_lives

test-mtcp: test-parts
	$(CARGO) test --locked -p tunic-stack-mtcp
	$(PYTEST) -m mtcp

test-upgrade: previous-release build deb test-hosts firmware-simulator $(VENV) | setup-test ## Upgrade nodes and a fleet from the last release
	$(PYTEST) tests/upgrade

test-faults: build deb chromium libssl-servers test-hosts monitoring-tools pebble $(VENV) | setup-test ## Cause faults on hosts, and see that status names them
	$(PYTEST) tests/faults

test-intel: build deb test-hosts test-hosts-debian-13 $(VENV) | setup-test ## Take Debian 12 and 13 hosts through a TCB recovery, lost keys and outages
	$(PYTEST) tests/intel

previous-release: | setup
	@tests/upgrade/build-release $(PREVIOUS_COMMIT) $(PREVIOUS)
