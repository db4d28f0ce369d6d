## SPDX-License-Identifier: GPL-2.0-only

# The module's part in coreboot's build, where smm-firmware/ is src/tunic/.

tunic := src/tunic
include $(tunic)/bearssl.mk

smm-y += smi.c pc.c tis.c ../boards/$(TUNIC_BOARD)/ports.c
smm-y += $(addprefix ../module/,$(notdir $(wildcard $(tunic)/module/*.c)))
smm-y += $(addprefix ../bearssl/src/,$(BEARSSL_SOURCES))
ramstage-y += start.c ../boards/$(TUNIC_BOARD)/ramstage.c

$(obj)/smm/tunic/%.o: CFLAGS_smm += -O2 -I$(tunic)/bearssl/inc -Wno-undef -Wno-redundant-decls
# A frame is many short copies, which plain moves do faster than a call or REP MOVS.
$(obj)/smm/tunic/%.o: CFLAGS_smm += -fbuiltin -fno-tree-loop-distribute-patterns \
  -mstringop-strategy=unrolled_loop
# BearSSL needs the compiler's intrinsics, but not their allocator, and has its own MIN and MAX.
$(obj)/smm/tunic/bearssl/%.o: CFLAGS_smm += -w -I$(tunic)/bearssl/src -mstackrealign \
  -isystem $(shell $(CC_smm) -print-file-name=include) -D_MM_MALLOC_H_INCLUDED \
  -DCOMMONLIB_BSD_HELPERS_H
