# Builds $(BUILD)/image-tls: the program behind the drop-in libssl.

TLS_IMAGE := $(BUILD)/image-tls

.PHONY: tls-program tls-image sign-tls

# Cargo knows what is stale.
tls-program: | setup
	$(CARGO) build --release --locked -p tunic-tls

tls-image: tls-program ## Build the enclave image of the role tls
	@scripts/update-image $(BUILD)/cargo/release/tunic-tls $(TLS_IMAGE)

sign-tls: tls-image ## Sign that image for SGX
	@[ -e $(TLS_IMAGE)/tls.sig ] || $(TLS_IMAGE)/sign
