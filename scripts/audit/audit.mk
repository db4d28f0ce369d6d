# Measures the trusted code, and checks the rules that keep it small. See docs/auditing.md.

.PHONY: audit lint-crates

AUDIT := /usr/bin/python3 -B -m scripts.audit

# The newest that builds with the workspace's rust-version.
DENY_VERSION := 0.21.0
CARGO_DENY := $(BUILD)/cargo-deny/$(DENY_VERSION)/bin/cargo-deny

audit: | setup ## List our lines and others' crates in each image, and write build/audit.json
	@$(AUDIT)

lint-crates: $(CARGO_DENY) | setup
	$(AUDIT) --rules --deny $(CARGO_DENY)

lint: lint-crates
test-parts: $(CARGO_DENY)

# Optimising it would take far longer than all its runs.
$(CARGO_DENY): | setup
	CARGO_PROFILE_DEV_DEBUG=false $(CARGO) install --debug --locked --root $(@D:/bin=) \
	  cargo-deny@$(DENY_VERSION)
