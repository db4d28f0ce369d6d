# Builds coreboot with the SMM module, and the module's logic for the host. See docs/firmware.md.

FIRMWARE := $(BUILD)/firmware
COREBOOT := $(FIRMWARE)/coreboot
BEARSSL := $(FIRMWARE)/bearssl
SEABIOS := $(FIRMWARE)/seabios
CBFSTOOL := $(FIRMWARE)/util/cbfstool/cbfstool

FIRMWARE_PACKAGES := acpica-tools g++ lib32gcc-12-dev xz-utils

include smm-firmware/bearssl.mk

MODULE_SOURCES := $(wildcard smm-firmware/module/*.c)
MODULE_FILES := $(wildcard smm-firmware/module/*)
ROM_FILES := $(MODULE_FILES) smm-firmware/bearssl.mk \
  $(wildcard smm-firmware/coreboot/* smm-firmware/boards/*/*.c)

tarball = $(BUILD)/downloads/$(shell scripts/locked $(1) file)
unpack = rm -rf $(@D) && mkdir -p $(@D) && tar -xf $< -C $(@D) --strip-components=1 --no-same-owner

# coreboot must not take this repository for its own, nor put the date or its path in the ROM.
coreboot_make = GIT_CEILING_DIRECTORIES=$(abspath $(FIRMWARE)) MAKEFLAGS= \
  $(MAKE) -s -j$(JOBS) -C $(COREBOOT) UPDATED_SUBMODULES=1 BUILD_TIMELESS=1 TUNIC_BOARD=$(1) \
  obj=build/$(1) objutil=$(abspath $(FIRMWARE))/util DOTCONFIG=build/$(1).config \
  $(2) >$(FIRMWARE)/$(1).log 2>&1 || { tail -n 20 $(FIRMWARE)/$(1).log; exit 1; }

.PHONY: firmware firmware-glkrvp firmware-simulator fuzz-firmware setup-firmware
.PRECIOUS: $(COREBOOT)/build/%.config

firmware: $(FIRMWARE)/q35/measurements.json ## Build the q35 ROM, and measure it for policies
	@echo "This ROM is for QEMU, whose host can do all that the firmware can: it protects nothing."
	@echo "The ROM is $(FIRMWARE)/q35/coreboot.rom. For a policy:"
	@sed -n 's/.*"measurement": \(".*"\),/  firmware = [\1]/p' $<

setup-firmware: setup
	@scripts/install-packages $(FIRMWARE_PACKAGES)

$(call tarball,coreboot): FORCE | setup
	@scripts/download coreboot $(@D)
$(call tarball,bearssl): FORCE | setup
	@scripts/download bearssl $(@D)
$(call tarball,seabios): FORCE | setup
	@scripts/download seabios $(@D)

$(BEARSSL)/unpacked: $(call tarball,bearssl) | setup-firmware
	@$(unpack)
	@touch $@

$(COREBOOT)/patched: $(call tarball,coreboot) $(wildcard patches/coreboot/*.patch) \
    smm-firmware/coreboot/Kconfig | setup-firmware
	@$(unpack)
	cat $(sort $(filter %.patch,$^)) | patch -s -p1 -F0 -d $(@D)
	@mkdir -p $(@D)/site-local
	@cp smm-firmware/coreboot/Kconfig $(@D)/site-local
	@echo 'subdirs-y += ../src/tunic/coreboot' >$(@D)/site-local/Makefile.mk
	@touch $@

# The copies keep their times, so that coreboot compiles only what has changed.
$(COREBOOT)/copied: $(COREBOOT)/patched $(BEARSSL)/unpacked $(ROM_FILES)
	@rm -rf $(@D)/src/tunic && mkdir -p $(@D)/src/tunic/bearssl
	@cp -a $(addprefix smm-firmware/,module coreboot boards bearssl.mk) $(@D)/src/tunic
	@cp -a $(BEARSSL)/inc $(BEARSSL)/src $(@D)/src/tunic/bearssl
	@touch $@

$(COREBOOT)/build/%.config: smm-firmware/boards/common.config smm-firmware/boards/%/config \
    $(COREBOOT)/patched
	@mkdir -p $(@D)
	@cat $(filter %config,$^) >$@
	@$(call coreboot_make,$*,olddefconfig)

$(SEABIOS)/built: $(call tarball,seabios) smm-firmware/boards/q35/seabios.config | setup-firmware
	@echo "Building SeaBIOS, the ROM's payload."
	@$(unpack)
	@cp $(word 2,$^) $(@D)/.config
	@export MAKEFLAGS= GIT_CEILING_DIRECTORIES=$(abspath $(FIRMWARE)) && cd $(@D) && \
	  { $(MAKE) PYTHON=python3 olddefconfig && \
	    $(MAKE) -j$(JOBS) PYTHON=python3 EXTRAVERSION=-tunic; } >build.log 2>&1 || \
	  { tail -n 40 build.log; exit 1; }
	@touch $@

$(FIRMWARE)/q35/coreboot.rom: $(COREBOOT)/copied $(COREBOOT)/build/q35.config $(SEABIOS)/built
	@echo "Building coreboot for q35; the first build takes a few minutes."
	@$(call coreboot_make,q35)
	@mkdir -p $(@D)
	@cp $(COREBOOT)/build/q35/coreboot.rom $@
	@$(CBFSTOOL) $@ add-payload -n fallback/payload -c lzma -f $(SEABIOS)/out/bios.bin.elf

$(FIRMWARE)/q35/measurements.json: $(FIRMWARE)/q35/coreboot.rom smm-firmware/boards/q35/events \
    smm-firmware/measure.py
	@python3 smm-firmware/measure.py $(CBFSTOOL) $< smm-firmware/boards/q35 >$@

# The two boards share coreboot's tools, so they are not built at once.
firmware-glkrvp: $(COREBOOT)/copied $(COREBOOT)/build/glkrvp.config | firmware ## Compile the module for Intel's Gemini Lake board
	@$(call coreboot_make,glkrvp,build/glkrvp/cbfs/fallback/ramstage.debug)
	@echo "Linked $(COREBOOT)/build/glkrvp/cbfs/fallback/ramstage.debug, with the module inside."

HOST_BEARSSL := $(FIRMWARE)/host/libbearssl.a
HOST_MODULE := $(MODULE_SOURCES) $(addprefix smm-firmware/simulator/,ports.c timers.c)
HOST_MODULE_FLAGS := -std=gnu11 -O1 -g -Wall -Wextra -Wshadow -Wmissing-prototypes -Werror \
  -fno-sanitize-recover=all -isystem $(BEARSSL)/inc

$(HOST_BEARSSL): $(BEARSSL)/unpacked smm-firmware/bearssl.mk
	@rm -rf $(@D) && mkdir -p $(@D)
	@cd $(@D) && gcc -O2 -c -I../bearssl/inc -I../bearssl/src \
	  $(addprefix ../bearssl/src/,$(BEARSSL_SOURCES)) && ar rc $(@F) *.o

firmware-simulator: $(FIRMWARE)/simulator

$(FIRMWARE)/simulator: $(MODULE_FILES) $(wildcard smm-firmware/simulator/*) $(HOST_BEARSSL)
	@scripts/install-packages swtpm
	@gcc $(HOST_MODULE_FLAGS) -fsanitize=address,undefined -o $@.new $(HOST_MODULE) \
	  smm-firmware/simulator/main.c $(HOST_BEARSSL)
	@mv $@.new $@

$(FIRMWARE)/fuzzer: $(MODULE_FILES) $(wildcard smm-firmware/simulator/*) $(HOST_BEARSSL)
	@scripts/install-packages clang-14 libclang-rt-14-dev
	@clang-14 $(HOST_MODULE_FLAGS) -fsanitize=fuzzer,address,undefined -o $@ $(HOST_MODULE) \
	  smm-firmware/simulator/fuzz.c $(HOST_BEARSSL)

fuzz-firmware: $(FIRMWARE)/fuzzer ## Fuzz the SMM module's logic [FUZZ_SECONDS=30]
	@mkdir -p $(FIRMWARE)/corpus
	$< $(FIRMWARE)/corpus -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(FIRMWARE)/ -verbosity=0 \
	  -print_final_stats=1
