# Builds $(BUILD)/image-web: Debian's lighttpd, and the library that makes it a node.

WEB_IMAGE := $(BUILD)/image-web
DEBIAN_LIGHTTPD := $(BUILD)/debian-lighttpd

.PHONY: debian-lighttpd web-library web-image sign-web

debian-lighttpd: | setup
	@scripts/unpack-debian lighttpd $(DEBIAN_LIGHTTPD)
	@scripts/unpack-debian lighttpd-mod-openssl $(DEBIAN_LIGHTTPD)-openssl
	@cp -pu $(DEBIAN_LIGHTTPD)-openssl/usr/lib/lighttpd/mod_openssl.so $(DEBIAN_LIGHTTPD)/usr/lib/lighttpd/

# Cargo knows what is stale.
web-library: | setup
	$(CARGO) build --release --locked -p tunic-web

web-image: debian-lighttpd web-library socket-layer ## Build the web server's enclave image
	@scripts/update-image $(DEBIAN_LIGHTTPD)/usr/sbin/lighttpd $(WEB_IMAGE)

sign-web: web-image ## Sign the web server's image for SGX
	@[ -e $(WEB_IMAGE)/web.sig ] || $(WEB_IMAGE)/sign
