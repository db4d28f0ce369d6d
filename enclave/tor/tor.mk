# Builds $(BUILD)/tor/tunic-tor: upstream tor, patches/tor, the C module and the Rust crates.

TOR_DIR := $(BUILD)/tor/$(TOR_VERSION)
TOR_PATCHES := $(sort $(wildcard patches/tor/*.patch))
TOR_RUST := $(BUILD)/cargo/release/libtunic_tor.a
TOR_HEADER := $(BUILD)/tor/include/tunic_rust.h

# The crate's C ABI, and the files of other crates whose enums cross the border.
TOR_ABI := $(filter-out %/lib.rs,$(sort $(wildcard enclave/tor/src/*.rs))) \
  enclave/attest/src/refusal.rs enclave/node/src/life/mod.rs

# Each optional library is named, on or off, so that the result does not depend on what the build
# host happens to have. Onion proof of work needs --enable-gpl.
TOR_CONFIGURE := --prefix=/usr --sysconfdir=/etc --localstatedir=/var --enable-gpl \
  --enable-lzma --enable-zstd --disable-libscrypt --disable-seccomp --disable-systemd \
  --disable-asciidoc --disable-manpage --disable-html-manual --disable-tool-name-check \
  ac_cv_header_sys_capability_h=no ac_cv_search_cap_init=no
# Workers wake the main thread through a pipe. Gramine holds a spinlock while it writes an eventfd,
# and a main thread that wakes on the writer's core spins there for a whole time slice.
TOR_CONFIGURE += ac_cv_func_eventfd=no
TOR_CONFIGURE += CFLAGS=-O2

TOR_MAKE = $(MAKE) -s -j$(JOBS) -C $(TOR_DIR)/obj -f Makefile -f $(CURDIR)/enclave/tor/module.mk \
  ARFLAGS=cr TUNIC_ROOT=$(CURDIR) TUNIC_RUST=$(abspath $(TOR_RUST)) \
  TUNIC_HEADER=$(abspath $(TOR_HEADER))

$(TOR_DIR)/patched: $(TOR_TARBALL) $(TOR_PATCHES) patches/tor | setup
	enclave/tor/series apply $(TOR_TARBALL) patches/tor $(TOR_DIR)/src
	@touch $@

# tor's objects do not depend on its flags, so none outlives a configuration.
TOR_CONFIGURED := $(subst ',,$(shell $(TOR_DIR)/obj/config.status --config 2>/dev/null))
$(TOR_DIR)/configured: $(if $(findstring $(TOR_CONFIGURE),$(TOR_CONFIGURED)),,FORCE) | $(TOR_DIR)/patched
	@echo "Configuring tor $(TOR_VERSION); the first build takes a few minutes."
	@rm -rf $(TOR_DIR)/obj && mkdir $(TOR_DIR)/obj
	@cd $(TOR_DIR)/obj && ../src/configure $(TOR_CONFIGURE) >configure.log 2>&1 || \
	  { tail configure.log; exit 1; }
	@touch $@

$(TOR_HEADER): $(TOR_ABI) $(wildcard enclave/tor/header/*.toml enclave/tor/header/src/*) | setup
	@mkdir -p $(@D)
	$(CARGO) run --quiet --locked -p tunic-header enclave/tor/header/cbindgen.toml $@ $(TOR_ABI)

$(TOR_DIR)/compiled: $(TOR_DIR)/patched $(TOR_DIR)/configured enclave/tor/module.mk \
    $(TOR_HEADER) $(wildcard enclave/tor/module/* host/thief/* verifier/client/tor/*)
	$(TOR_MAKE) tunic-objects
	@touch $@

# Cargo knows what is stale, and leaves the library alone when nothing is.
$(TOR_RUST): tor-rust ;
tor-rust: | setup
	$(CARGO) build --release --locked -p tunic-tor

$(BUILD)/tor/tunic-tor: $(TOR_DIR)/compiled $(TOR_RUST) enclave/tor/exports.map
	$(TOR_MAKE) tunic-tor
	cp $(TOR_DIR)/obj/tunic-tor $@

# What the host takes from tor: its GeoIP data, which a node gets as an input, and its authorities.
TOR_DATA := $(addprefix $(BUILD)/share/,geoip geoip6 auth_dirs.inc)
$(TOR_DATA): $(TOR_TARBALL)
	@mkdir -p $(@D)
	tar --extract --to-stdout --file $< --wildcards '*/config/$(@F)' >$@

# The tor of tunic-client, and the demo's relay that shows stolen evidence. The old may be running.
OTHER_TORS := $(BUILD)/bin/tunic-client-tor $(BUILD)/bin/tunic-thief
$(OTHER_TORS) &: $(BUILD)/tor/tunic-tor
	$(TOR_MAKE) $(notdir $(OTHER_TORS))
	install -D -t $(BUILD)/bin $(addprefix $(TOR_DIR)/obj/,$(notdir $(OTHER_TORS)))

test-upstream: $(TOR_DIR)/compiled $(TOR_RUST) ## Run tor's own unit tests on the patched tree
	$(TOR_MAKE) tunic-test
	cd $(TOR_DIR)/obj && $(ISOLATED) ./tunic-test

refresh-patches: $(TOR_TARBALL) ## Rebase patches/tor, or write back your changes to it
	enclave/tor/series refresh $(TOR_TARBALL) patches/tor $(TOR_DIR)/series

log-audit: $(TOR_DIR)/compiled ## List tor's new and changed log lines in the audit, as withheld
	python3 -B scripts/log_audit.py update $(TOR_DIR)

.PHONY: tor-rust test-upstream refresh-patches log-audit
