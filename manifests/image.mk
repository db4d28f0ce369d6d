.PHONY: image
image: $(BUILD)/image/bin/tor
$(BUILD)/image/bin/tor: $(BUILD)/tor/tunic-tor
	install -D --strip $< $@
