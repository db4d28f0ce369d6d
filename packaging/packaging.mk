# The Debian packages: see docs/installing.md.

# The folder that holds bin and the images. For a release, it is $(BUILD)/release.
DEB_FROM ?= $(BUILD)

.PHONY: deb

deb: $(if $(filter $(BUILD),$(DEB_FROM)),$(BUILD)/bin/tunic $(BUILD)/bin/tunic-thief image web-image forwarder) | setup ## Build the Debian packages into build/deb [DEB_FROM=build/release]
	@scripts/install-packages dpkg-dev
	@packaging/build-debs $(DEB_FROM) $(BUILD)/deb $(DEB_VERSION)
