/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

/* The owner's key, melody and clients, which the TPM keeps across reboots. */

#include "protocol.h"
#include "speaker.h"

#define MOST_CLIENTS 8

bool owner_load(bool forget);

bool owner_exists(void);
/** Zeros while there is no owner. */
const uint8_t *owner_key(void);
const struct melody *owner_melody(void);
/** The key at a place below MOST_CLIENTS, or NULL. */
const uint8_t *owner_client(unsigned place);
enum role owner_role_of(const uint8_t key[KEY_SIZE]);

/* A change takes effect only once the TPM has stored it. */
enum status owner_enrol(const uint8_t key[KEY_SIZE], const struct melody *melody);
enum status owner_allow(const uint8_t key[KEY_SIZE]);
enum status owner_revoke(const uint8_t key[KEY_SIZE]);
