# Releases, and the proofs that a build can be repeated: see docs/building.md.

RELEASE_PACKAGES := $(BUILD_PACKAGES) $(FORWARDER_PACKAGES) cargo-web rustc-web lighttpd lighttpd-mod-openssl

.PHONY: release release-packages pin check-release check-pin reproduce check-reproducible \
  check-upstream

release: $(TOR_TARBALL) ## Build the last commit in a clean Debian root, into build/release
	@scripts/release
	@scripts/compare-release || echo "The release and its record stand all the same."

release-packages: ## Record today's Debian package versions for the release root
	scripts/record-packages $(RELEASE_PACKAGES)

pin: $(TOR_TARBALL) ## Write what is ours in the last commit's release to manifests/release.pin
	@scripts/pin

check-release: $(TOR_TARBALL) ## Fail unless the last commit's release is the pinned one
	@scripts/update-release
	@scripts/compare-release

check-pin: image web-image tls-image ## Name what differs between this host's own build and the pin
	@scripts/check-pin $(IMAGE) $(WEB_IMAGE) $(TLS_IMAGE)

# A stranger may have named the file, so neither make nor the shell expands it.
override RECORD := $(value RECORD)
export RECORD

reproduce: | setup ## Rebuild a release from its record, and name each difference [RECORD=FILE]
	@scripts/reproduce "$$RECORD"

check-reproducible: $(TOR_TARBALL) ## Build twice from nothing and compare the measurements
	scripts/check-reproducible

check-upstream: | setup ## Fail if Debian has a newer tor, or a newer package of something in an image
	@scripts/check_upstream.py
