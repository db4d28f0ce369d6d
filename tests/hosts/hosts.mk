# Debian hosts for the tests: see tests/harness/hosts.py.

.PHONY: test-hosts test-hosts-debian-13

# The tests run without a network, so this comes before them.
test-hosts: | setup
	@tests/hosts/make-root $(BUILD)/test-hosts

test-hosts-debian-13: | setup
	@tests/hosts/make-root $(BUILD)/test-hosts-debian-13 trixie
