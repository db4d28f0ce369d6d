# scripts/cargo keeps build/smoltcp up to date. This rule is for changing the patches.

.PHONY: refresh-smoltcp

refresh-smoltcp: | setup ## Rebase patches/smoltcp, or write back your changes to it
	@scripts/download smoltcp $(BUILD)/downloads
	enclave/tor/series refresh $(BUILD)/downloads/$$(scripts/locked smoltcp file) patches/smoltcp \
	  $(BUILD)/smoltcp-series/$$(scripts/locked smoltcp version)

refresh-patches: refresh-smoltcp
