# Given MTCP_DIR, cargo links that tree's library into the socket layer; see docs/mtcp.md.

ifneq ($(MTCP_DIR),)
# build.rs runs in another folder.
override MTCP_DIR := $(if $(filter /%,$(firstword $(MTCP_DIR))),,$(CURDIR)/)$(MTCP_DIR)
export MTCP_DIR

.PHONY: mtcp-notice
socket-layer: mtcp-notice
mtcp-notice:
	@echo "Linking mTCP from $$MTCP_DIR. The measurement will differ from a release's."
endif
