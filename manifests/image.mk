# The enclave image and its signature.

IMAGE := $(BUILD)/image
CAN_SIGN := $(shell command -v gramine-sgx-sign)
SIGN_IF_ABLE := $(if $(CAN_SIGN),sign,image)
SIGN_WEB_IF_ABLE := $(if $(CAN_SIGN),sign-web sign-tls,web-image)

.PHONY: image sign

# The script decides what is out of date, because make cannot see Gramine or a
# library come, go, or change to a file with an older date.
image: $(BUILD)/tor/tunic-tor $(TOR_DATA)
	@scripts/update-image $< $(IMAGE)

# A changed image is replaced whole, so a signature that is there is current.
sign: image ## Sign the image for SGX; needs Gramine but no hardware
	@[ -e $(IMAGE)/tor.sig ] || $(IMAGE)/sign

# Signing takes seconds, so `make build` does it only where an enclave may run.
ifeq ($(PLATFORM),sgx)
build-tor: sign
build: sign-web sign-tls
else ifneq ($(wildcard /dev/sgx_enclave),)
build-tor: $(SIGN_IF_ABLE)
build: $(SIGN_WEB_IF_ABLE)
endif

include manifests/release.mk
