# Measures the trusted code. See docs/auditing.md.

.PHONY: audit

AUDIT := /usr/bin/python3 -B -m scripts.audit

audit: | setup ## List our lines and others' crates in each image, and write build/audit.json
	@$(AUDIT)
