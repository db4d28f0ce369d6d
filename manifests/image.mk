# The enclave image, its signature, and the proofs that a build can be repeated.

IMAGE := $(BUILD)/image
RELEASE_PACKAGES := $(BUILD_PACKAGES) $(FORWARDER_PACKAGES) cargo-web rustc-web lighttpd lighttpd-mod-openssl
CAN_SIGN := $(shell command -v gramine-sgx-sign)
SIGN_IF_ABLE := $(if $(CAN_SIGN),sign,image)
SIGN_WEB_IF_ABLE := $(if $(CAN_SIGN),sign-web,web-image)

.PHONY: image sign check-reproducible release release-packages pin check-pin

# The script decides what is out of date, because make cannot see Gramine or a
# library come, go, or change to a file with an older date.
image: $(BUILD)/tor/tunic-tor
	@scripts/update-image $< $(IMAGE)

# A changed image is replaced whole, so a signature that is there is current.
sign: image ## Sign the image for SGX; needs Gramine but no hardware
	@[ -e $(IMAGE)/tor.sig ] || $(IMAGE)/sign

# Signing takes seconds, so `make build` does it only where an enclave may run.
ifeq ($(PLATFORM),sgx)
build-tor: sign
build: sign-web
else ifneq ($(wildcard /dev/sgx_enclave),)
build-tor: $(SIGN_IF_ABLE)
build: $(SIGN_WEB_IF_ABLE)
endif

check-reproducible: $(TOR_TARBALL) ## Build twice from nothing and compare the measurements
	scripts/check-reproducible

release: $(TOR_TARBALL) ## Build the last commit in a clean Debian root, into build/release
	scripts/release

release-packages: ## Record today's Debian package versions for the release root
	scripts/record-packages $(RELEASE_PACKAGES)

pin: sign sign-web ## Record the measurement and what it holds for, in manifests/release.pin
	@scripts/pin

check-pin: $(SIGN_IF_ABLE) $(SIGN_WEB_IF_ABLE) ## Name what differs between this build and the pinned one
	@scripts/describe toolchain gramine image=$(IMAGE) image=$(WEB_IMAGE) | \
	  scripts/compare-builds manifests/release.pin -
