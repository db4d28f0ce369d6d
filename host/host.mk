# Builds $(BUILD)/bin/tunic. It finds the image and Debian's tor in the folder above its own.

# Cargo knows what is stale. The copy is renamed into place, as the old one may be running.
$(BUILD)/bin/tunic: FORCE | setup
	$(CARGO) build --release --locked -p tunic
	@mkdir -p $(@D)
	@cmp -s $(BUILD)/cargo/release/tunic $@ || { cp $(BUILD)/cargo/release/tunic $@.new && mv $@.new $@; }

.PHONY: reference

reference: | setup ## Write docs/commands.md from the commands' help
	TUNIC_REWRITE_REFERENCE=1 $(CARGO) test --workspace --locked --bins reference
