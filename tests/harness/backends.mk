# The servers that tests put behind a web node, and OnionBalance. They are unpacked, so that no
# service starts.

.PHONY: web-backends libssl-servers chromium onionbalance

web-backends: | setup
	@scripts/unpack-debian apache2-bin $(BUILD)/debian-apache
	@scripts/unpack-debian squid $(BUILD)/debian-squid

# The servers that load the drop-in libssl. Apache is among the above.
libssl-servers: web-backends
	@scripts/unpack-debian nginx $(BUILD)/debian-nginx
	@scripts/unpack-debian haproxy $(BUILD)/debian-haproxy
	@scripts/unpack-debian squid-openssl $(BUILD)/debian-squid-openssl

# Its files are in two packages, and it looks for them beside itself.
chromium: | setup
	@scripts/unpack-debian chromium $(BUILD)/debian-chromium
	@scripts/unpack-debian chromium-common $(BUILD)/debian-chromium-common
	@cp -Rlu $(BUILD)/debian-chromium-common/usr/lib/chromium $(BUILD)/debian-chromium/usr/lib

onionbalance: | setup
	@scripts/unpack-debian onionbalance $(BUILD)/debian-onionbalance
	@scripts/unpack-debian python3-future $(BUILD)/debian-future

.PHONY: pebble

pebble: | setup
	@scripts/unpack-debian pebble $(BUILD)/debian-pebble

test-parts: web-backends libssl-servers onionbalance
