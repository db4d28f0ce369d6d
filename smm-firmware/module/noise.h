/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

/* The responder of Noise_IK_25519_AESGCM_SHA256. */

#include <bearssl.h>
#include <stdbool.h>

#include "protocol.h"

struct key_pair {
	uint8_t secret[KEY_SIZE], public[KEY_SIZE];
};

/** It points into itself, so it cannot be copied. */
struct cipher {
	br_aes_x86ni_ctr_keys aes;
	br_gcm_context gcm;
};

struct handshake {
	uint8_t chaining_key[DIGEST_SIZE], hash[DIGEST_SIZE];
	uint8_t their_ephemeral[KEY_SIZE], their_static[KEY_SIZE];
	struct cipher cipher;
};

bool noise_make_key(struct key_pair *pair);

/** Read "e, es, s, ss". It may be a replay: only a transport message shows that
 * the holder of their_static is there. */
bool noise_read_hello(struct handshake *state, const struct key_pair *identity,
		      const uint8_t message[MESSAGE_SIZE]);

/** Write "e, ee, se". */
bool noise_write_welcome(struct handshake *state, const struct welcome *welcome,
			 uint8_t message[MESSAGE_SIZE]);

void noise_split(const struct handshake *state, struct cipher *receiving,
		 struct cipher *sending);

bool noise_open(struct cipher *cipher, uint64_t nonce, const uint8_t message[MESSAGE_SIZE],
		struct payload *payload);
void noise_seal(struct cipher *cipher, uint64_t nonce, const struct payload *payload,
		uint8_t message[MESSAGE_SIZE]);
