/**
 * \file lookup.h
 * \brief What the files for private lookups offer one another, and the C ABI
 * of store.rs, where its contracts stand.
 **/

#ifndef TUNIC_LOOKUP_H
#define TUNIC_LOOKUP_H

#include "tunic/lookup_hooks.h"
#include "tunic/module.h"

#include "lib/crypt_ops/crypto_curve25519.h"

/* hsdir.c */
typedef struct tunic_hsdir_totals_t {
  size_t private_lookups, plain_lookups, refused, queued, limit_bytes;
} tunic_hsdir_totals_t;

tunic_hsdir_totals_t tunic_hsdir_totals(void);

/* hsdir_trust.c */

/** What we know of an HSDir, from the least hope of privacy to the most. */
typedef enum tunic_standing_t {
  /** It is not attested, or we were never given a way to tell. */
  HSDIR_PLAIN,
  /** We cannot tell until somebody renews a policy or collateral. */
  HSDIR_UNVERIFIABLE,
  /** We cannot tell until its descriptor arrives. */
  HSDIR_AWAITED,
  HSDIR_ATTESTED,
} tunic_standing_t;

const curve25519_public_key_t *tunic_hsdir_attested_key(const node_t *node);
tunic_standing_t tunic_hsdirs_best_standing(const smartlist_t *hsdirs);
const char *tunic_hsdir_why_unverifiable(void);

/* lookup.c */
size_t tunic_lookups_sent(bool in_private);

/* store.rs */

/** The secret of a lookup: never branch on it, index by it or log it. */
typedef struct tunic_blinded_key_t {
  uint8_t bytes[32];
} tunic_blinded_key_t;

/** A descriptor or its absence, padded. As secret as the key. */
typedef struct tunic_reply_t tunic_reply_t;

typedef struct tunic_store_usage_t {
  size_t descriptors;
  size_t bytes;
  size_t evictions;
} tunic_store_usage_t;

bool tunic_store_insert(const uint8_t key[32], uint64_t revision,
                        uint32_t lifetime, const char *descriptor,
                        uint64_t now);
void tunic_store_trim(size_t limit, uint64_t now);
tunic_store_usage_t tunic_store_usage(void);
bool tunic_store_wants_maintenance(void);
void tunic_store_work(const tunic_blinded_key_t *keys,
                      tunic_reply_t **replies_out, size_t n);
bool tunic_blinded_key_from_base64(const char *text, tunic_blinded_key_t *out);
const char *tunic_reply_padded(const tunic_reply_t *reply, size_t *len_out);
const char *tunic_reply_reveal(const tunic_reply_t *reply, size_t *len_out);
void tunic_reply_free(tunic_reply_t *reply);
const char *tunic_reply_decode(const char *body, size_t *len_inout);

#endif /* !defined(TUNIC_LOOKUP_H) */
