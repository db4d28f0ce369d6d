# Builds $(BUILD)/bin/tunic. It finds the image and Debian's tor in the folder above its own.

# Cargo knows what is stale. The copy is renamed into place, as the old one may be running.
define build_command
$(CARGO) build --release --locked -p $1
@mkdir -p $(@D)
@cmp -s $(BUILD)/cargo/release/$1 $@ || { cp $(BUILD)/cargo/release/$1 $@.new && mv $@.new $@; }
endef

$(BUILD)/bin/tunic: FORCE | setup
	$(call build_command,tunic)

.PHONY: reference

reference: | setup ## Write docs/commands.md from the commands' help
	TUNIC_REWRITE_REFERENCE=1 $(CARGO) test --workspace --locked --bins reference
