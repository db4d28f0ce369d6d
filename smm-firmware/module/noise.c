/* SPDX-License-Identifier: GPL-2.0-only */

/* The functions have the names of section 5 of the Noise specification. Each
 * handshake key is used once, so its nonce is always 0. */

#include "noise.h"

#include "board.h"
#include "wipe.h"

#define PROTOCOL_NAME "Noise_IK_25519_AESGCM_SHA256"
#define HELLO_PADDING 16

static void initialize_key(struct cipher *cipher, const uint8_t key[KEY_SIZE])
{
	br_aes_x86ni_ctr_init(&cipher->aes, key, KEY_SIZE);
	/* Constant-time like PCLMULQDQ, which is slow under emulation. */
	br_gcm_init(&cipher->gcm, &cipher->aes.vtable, br_ghash_ctmul);
}

/** Run AES-GCM up to its tag. hash is the associated data, or NULL. */
static void run_gcm(struct cipher *cipher, bool encrypt, uint64_t nonce, const uint8_t *hash,
		    const void *in, void *out, size_t size)
{
	uint8_t iv[12] = {0};

	for (int i = 0; i < 8; i++)
		iv[11 - i] = (uint8_t)(nonce >> (8 * i));
	br_gcm_reset(&cipher->gcm, iv, sizeof(iv));
	if (hash)
		br_gcm_aad_inject(&cipher->gcm, hash, DIGEST_SIZE);
	br_gcm_flip(&cipher->gcm);
	memcpy(out, in, size);
	br_gcm_run(&cipher->gcm, encrypt, out, size);
}

static void mix_hash(struct handshake *state, const void *data, size_t size)
{
	br_sha256_context hash;

	br_sha256_init(&hash);
	br_sha256_update(&hash, state->hash, DIGEST_SIZE);
	br_sha256_update(&hash, data, size);
	br_sha256_out(&hash, state->hash);
}

static void hkdf(const struct handshake *state, const uint8_t *input, size_t size,
		 uint8_t out[2][KEY_SIZE])
{
	br_hkdf_context context;

	br_hkdf_init(&context, &br_sha256_vtable, state->chaining_key, DIGEST_SIZE);
	br_hkdf_inject(&context, input, size);
	br_hkdf_flip(&context);
	br_hkdf_produce(&context, "", 0, out, 2 * KEY_SIZE);
	WIPE(context);
}

/** MixKey(DH(ours, theirs)). Refuses a point of low order, in whose name
 * anyone could speak. */
static bool mix_dh(struct handshake *state, const struct key_pair *ours,
		   const uint8_t theirs[KEY_SIZE])
{
	uint8_t shared[KEY_SIZE], derived[2][KEY_SIZE], any_bit = 0;

	memcpy(shared, theirs, KEY_SIZE);
	uint32_t done = br_ec_c25519_m31.mul(shared, KEY_SIZE, ours->secret, KEY_SIZE,
					     BR_EC_curve25519);
	for (int i = 0; i < KEY_SIZE; i++)
		any_bit |= shared[i];
	hkdf(state, shared, KEY_SIZE, derived);
	memcpy(state->chaining_key, derived[0], KEY_SIZE);
	initialize_key(&state->cipher, derived[1]);
	WIPE(shared);
	WIPE(derived);
	return done && any_bit;
}

static bool decrypt_and_hash(struct handshake *state, const uint8_t *in, void *out, size_t size)
{
	run_gcm(&state->cipher, false, 0, state->hash, in, out, size);
	mix_hash(state, in, size + TAG_SIZE);
	return br_gcm_check_tag(&state->cipher.gcm, in + size);
}

bool noise_make_key(struct key_pair *pair)
{
	return board_random(pair->secret, KEY_SIZE) &&
	       br_ec_c25519_m31.mulgen(pair->public, pair->secret, KEY_SIZE,
				       BR_EC_curve25519) == KEY_SIZE;
}

bool noise_read_hello(struct handshake *state, const struct key_pair *identity,
		      const uint8_t message[MESSAGE_SIZE])
{
	const uint8_t *sealed_key = message + KEY_SIZE;
	const uint8_t *sealed_padding = sealed_key + KEY_SIZE + TAG_SIZE;
	uint8_t padding[HELLO_PADDING];

	*state = (struct handshake){.chaining_key = PROTOCOL_NAME, .hash = PROTOCOL_NAME};
	mix_hash(state, NOISE_PROLOGUE, strlen(NOISE_PROLOGUE));
	mix_hash(state, identity->public, KEY_SIZE);

	memcpy(state->their_ephemeral, message, KEY_SIZE);
	mix_hash(state, state->their_ephemeral, KEY_SIZE);
	return mix_dh(state, identity, state->their_ephemeral) &&
	       decrypt_and_hash(state, sealed_key, state->their_static, KEY_SIZE) &&
	       mix_dh(state, identity, state->their_static) &&
	       decrypt_and_hash(state, sealed_padding, padding, sizeof(padding));
}

bool noise_write_welcome(struct handshake *state, const struct welcome *welcome,
			 uint8_t message[MESSAGE_SIZE])
{
	struct key_pair ephemeral;
	uint8_t *sealed = message + KEY_SIZE;
	bool agreed = noise_make_key(&ephemeral) &&
		      mix_dh(state, &ephemeral, state->their_ephemeral) &&
		      mix_dh(state, &ephemeral, state->their_static);

	WIPE(ephemeral.secret);
	if (!agreed)
		return false;
	memcpy(message, ephemeral.public, KEY_SIZE);
	mix_hash(state, ephemeral.public, KEY_SIZE);
	run_gcm(&state->cipher, true, 0, state->hash, welcome, sealed, sizeof(*welcome));
	br_gcm_get_tag(&state->cipher.gcm, sealed + sizeof(*welcome));
	return true;
}

void noise_split(const struct handshake *state, struct cipher *receiving,
		 struct cipher *sending)
{
	uint8_t derived[2][KEY_SIZE];

	hkdf(state, (const uint8_t *)"", 0, derived);
	initialize_key(receiving, derived[0]);
	initialize_key(sending, derived[1]);
	WIPE(derived);
}

bool noise_open(struct cipher *cipher, uint64_t nonce, const uint8_t message[MESSAGE_SIZE],
		struct payload *payload)
{
	run_gcm(cipher, false, nonce, NULL, message, payload, sizeof(*payload));
	return br_gcm_check_tag(&cipher->gcm, message + sizeof(*payload));
}

void noise_seal(struct cipher *cipher, uint64_t nonce, const struct payload *payload,
		uint8_t message[MESSAGE_SIZE])
{
	run_gcm(cipher, true, nonce, NULL, payload, message, sizeof(*payload));
	br_gcm_get_tag(&cipher->gcm, message + sizeof(*payload));
}
