# The servers that tests put behind a web node, and OnionBalance. They are unpacked, so that no
# service starts.

.PHONY: web-backends onionbalance

web-backends: | setup
	@scripts/unpack-debian apache2-bin $(BUILD)/debian-apache
	@scripts/unpack-debian squid $(BUILD)/debian-squid

onionbalance: | setup
	@scripts/unpack-debian onionbalance $(BUILD)/debian-onionbalance
	@scripts/unpack-debian python3-future $(BUILD)/debian-future

.PHONY: pebble

pebble: | setup
	@scripts/unpack-debian pebble $(BUILD)/debian-pebble

test-parts: web-backends onionbalance
