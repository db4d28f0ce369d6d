# The servers that tests put behind a web node. They are unpacked, so that no service starts.

.PHONY: web-backends

web-backends: | setup
	@scripts/unpack-debian apache2-bin $(BUILD)/debian-apache
	@scripts/unpack-debian squid $(BUILD)/debian-squid

test-parts: web-backends
