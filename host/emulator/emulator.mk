# Builds what the platform `emulated` needs. No release or package has any of it.

.PHONY: emulator

$(BUILD)/bin/tunic-emulator: FORCE | setup
	$(call build_commands,tunic-emulator)

# A changed image is replaced whole, so a signature that is there is current.
emulator: $(BUILD)/bin/tunic-emulator image web-image tls-image ## Build the SGX emulator, and sign the images for it
	@[ -e $(IMAGE)/emulated/tor.sig ] || $(IMAGE)/sign emulated
	@[ -e $(WEB_IMAGE)/emulated/web.sig ] || $(WEB_IMAGE)/sign emulated
	@[ -e $(TLS_IMAGE)/emulated/tls.sig ] || $(TLS_IMAGE)/sign emulated

ifeq ($(PLATFORM),emulated)
demo soak: emulator
endif
