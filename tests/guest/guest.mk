# The guest in which the tests, the demo and the benchmark boot the firmware.

GUEST := $(BUILD)/firmware/guest
GUEST_PACKAGES := cpio qemu-system-x86 swtpm xz-utils

.PHONY: guest firmware-tests demo-firmware setup-guest

setup-guest: setup-test
	@scripts/install-packages $(GUEST_PACKAGES)

$(GUEST)/vmlinux: | setup-guest
	@scripts/unpack-debian-guest $(@D)

$(GUEST)/probe: tests/guest/probe.c smm-firmware/module/protocol.h | setup
	@mkdir -p $(@D)
	gcc -O1 -static -mgeneral-regs-only -Wall -Wextra -Werror -o $@ $<

guest: firmware $(GUEST)/vmlinux $(GUEST)/probe | setup-guest

# All that tests/test_firmware_*.py need, besides `build`.
firmware-tests: guest firmware-glkrvp $(FIRMWARE)/simulator $(FIRMWARE)/fuzzer

demo-firmware: build guest $(VENV) ## Run tor on the firmware's clock and keyboard, in QEMU
	@PYTHONPATH=tests $(ISOLATED) $(PYTHON) tests/guest/demo.py
