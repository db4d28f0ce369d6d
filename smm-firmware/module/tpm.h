/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "protocol.h"

bool tpm_extend(uint32_t pcr, const uint8_t digest[DIGEST_SIZE]);

/** Give the platform hierarchy a password that only SMRAM knows. This works
 * once after each reset of the TPM. */
bool tpm_claim_platform(void);

/** Read the module's NV index, making it first if need be. A new one, and one
 * that is to be forgotten, reads as zeros. */
bool tpm_open_record(void *record, uint16_t size, bool forget);
bool tpm_write_record(const void *record, uint16_t size);
