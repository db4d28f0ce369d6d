# The Debian packages: see docs/installing.md.

# The folder that holds bin and the images. For a release, it is $(BUILD)/release.
DEB_FROM ?= $(BUILD)

APT_REPO ?= $(BUILD)/apt

.PHONY: deb apt-repo security-release

deb: $(if $(filter $(BUILD),$(DEB_FROM)),$(BUILD)/bin/tunic $(OTHER_TORS) image web-image tls-image libssl forwarder) | setup ## Build the Debian packages into build/deb [DEB_FROM=build/release]
	@scripts/install-packages dpkg-dev
	@packaging/build-debs $(DEB_FROM) $(BUILD)/deb $(DEB_VERSION)

apt-repo: deb ## Add the packages to a signed apt repository [APT_KEY=GPG_KEY] [APT_REPO=build/apt]
	@scripts/install-packages gpg gpg-agent
	@packaging/apt-repo "$(APT_REPO)" "$(APT_KEY)" $(BUILD)/deb/*_"$$(scripts/release-name $(DEB_FROM))"_amd64.deb

TESTS ?= test

security-release: | setup ## Take in upstream.lock and Debian's updates, release, test, and add to apt-repo [TESTS=test]
	@scripts/install-packages gpg gpg-agent
	@scripts/security-release "$(APT_REPO)" "$(APT_KEY)" "$(TESTS)"
