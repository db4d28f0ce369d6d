# Builds $(BUILD)/bin/tunic-forwarder, the only part that needs DPDK.

FORWARDER_PACKAGES := libdpdk-dev
FORWARDER_SOURCES := $(wildcard host/forwarder/*.c)
FORWARDER_FLAGS := -std=gnu11 -O2 -D_GNU_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
  -Wall -Wextra -Wshadow -Wconversion -Wmissing-prototypes -Werror -pthread -Wl,-z,relro,-z,now
TUNNEL_PACKAGES := apache2-utils nftables wireguard-go wireguard-tools

.PHONY: forwarder setup-forwarder tunnel-tests

setup-forwarder: setup
	@scripts/install-packages $(FORWARDER_PACKAGES)

# DPDK's headers count as the system's, as they do not meet our warnings.
$(BUILD)/bin/tunic-forwarder: $(FORWARDER_SOURCES) $(wildcard host/forwarder/*.h) | setup-forwarder
	@mkdir -p $(@D)
	gcc $(FORWARDER_FLAGS) $$(pkg-config --cflags libdpdk | sed -E 's/(^| )-I/ -isystem /g') \
	  -o $@.new $(FORWARDER_SOURCES) $$(pkg-config --libs libdpdk)
	mv $@.new $@

forwarder: $(BUILD)/bin/tunic-forwarder ## Build secureTCP's DPDK forwarder

# All that tests/harness/tunnel.py and lighttpd.py need, besides `build`.
tunnel-tests: forwarder test-layer debian-lighttpd | setup-test
	@scripts/install-packages $(TUNNEL_PACKAGES)

test-parts: tunnel-tests
