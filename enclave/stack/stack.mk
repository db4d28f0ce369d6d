# Builds the program of secureTCP's enclave, which every image holds in its folder stack/.

.PHONY: tcp-stack refresh-smoltcp

# Cargo knows what is stale.
tcp-stack: | setup
	$(CARGO) build --release --locked -p tunic-stack $(STACK_FEATURES)

image web-image: tcp-stack

# scripts/cargo keeps build/smoltcp up to date. This rule is for changing the patches.
refresh-smoltcp: | setup ## Rebase patches/smoltcp, or write back your changes to it
	@scripts/download smoltcp $(BUILD)/downloads
	enclave/tor/series refresh $(BUILD)/downloads/$$(scripts/locked smoltcp file) patches/smoltcp \
	  $(BUILD)/smoltcp-series/$$(scripts/locked smoltcp version)

refresh-patches: refresh-smoltcp
