# Given MTCP_DIR, cargo links that tree's library into the stack's enclave; see README.md.

ifneq ($(MTCP_DIR),)
# build.rs runs in another folder.
override MTCP_DIR := $(if $(filter /%,$(firstword $(MTCP_DIR))),,$(CURDIR)/)$(MTCP_DIR)
export MTCP_DIR
STACK_FEATURES := --features tunic-stack/mtcp

.PHONY: mtcp-notice
tcp-stack: mtcp-notice
mtcp-notice:
	@echo "Linking mTCP from $$MTCP_DIR. The measurement will differ from a release's."
endif
