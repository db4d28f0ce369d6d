# Builds the drop-in libssl, and a folder for LD_LIBRARY_PATH that has it as libssl.so.3.

LIBSSL := $(BUILD)/bin/tunic-libssl.so

.PHONY: libssl

libssl: $(LIBSSL) ## Build the libssl.so.3 that keeps a server's keys in a tls node
	@mkdir -p $(BUILD)/libssl
	@[ -L $(BUILD)/libssl/libssl.so.3 ] || ln -sf ../bin/tunic-libssl.so $(BUILD)/libssl/libssl.so.3

$(LIBSSL): $(wildcard host/libssl/*.[ch] /usr/lib/x86_64-linux-gnu/libssl.so.3) \
  $(addprefix host/libssl/,build exports.awk outside.txt) | setup
	host/libssl/build $@
