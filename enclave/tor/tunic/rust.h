/**
 * \file rust.h
 * \brief The C ABI of the Rust crates. Contracts stand in enclave/tor/src.
 *
 * Every <b>char *</b> that a function returns is the caller's to tor_free().
 **/

#ifndef TUNIC_RUST_H
#define TUNIC_RUST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** Public keys of this node, or of a peer as tor authenticated them. */
typedef struct tunic_keys_t {
  bool has_relay_keys;
  uint8_t rsa_identity[20];
  uint8_t ed25519_identity[32];
  uint8_t signing_key[32];
  uint8_t ntor_key[32];

  bool has_voting_keys;
  uint8_t authority_identity[20];
  uint8_t vote_signing_key[20];
} tunic_keys_t;

/* clock.rs */

void tunic_clock_renew(void);

/* entries.rs */

typedef struct tunic_entries_t tunic_entries_t;

/** One entry of a torrc, as tor's lexer and option manager read it. */
typedef struct tunic_entry_t {
  uint32_t line, last_line;
  const char *key;
  /** tor's full name for <b>key</b>, or NULL if it has none. */
  const char *option;
  /** '+', '/' or 0. */
  char prefix;
  const char *value;
  bool obsolete;
  /** tor's complaint, or NULL. */
  const char *error;
} tunic_entry_t;

typedef void (*tunic_lex_fn)(const char *text, tunic_entries_t *entries);
void tunic_entries_add(tunic_entries_t *entries, const tunic_entry_t *entry);
char *tunic_entries_as_json(tunic_lex_fn lex, const char *text);

/* evidence.rs */

/** Evidence as a stranger sent it, or the reason why there is none. */
typedef struct tunic_evidence_t tunic_evidence_t;

tunic_evidence_t *tunic_evidence_from_bytes(const uint8_t *bytes, size_t len);
tunic_evidence_t *tunic_evidence_from_document(const char *text, size_t len);
tunic_evidence_t *tunic_evidence_dup(const tunic_evidence_t *evidence);
void tunic_evidence_free(tunic_evidence_t *evidence);
bool tunic_evidence_eq(const tunic_evidence_t *a, const tunic_evidence_t *b);
const uint8_t *tunic_evidence_bytes(const tunic_evidence_t *evidence,
                                    size_t *len_out);
char *tunic_evidence_item(const tunic_evidence_t *evidence);
char *tunic_evidence_unverified_cpu(const tunic_evidence_t *evidence);

/* trust.rs */

typedef enum tunic_subject_kind_t {
  TUNIC_DESCRIPTOR,
  TUNIC_VOTE,
  TUNIC_RELAY_LINK,
  TUNIC_CLIENT_LINK,
  /** A descriptor, of a relay that must answer private lookups. */
  TUNIC_HSDIR,
} tunic_subject_kind_t;

/** What a piece of evidence must vouch for. */
typedef struct tunic_subject_t {
  tunic_subject_kind_t kind;
  tunic_keys_t keys;
  /** For a client: its signature over the link's TLS exporter value. */
  uint8_t exporter[32];
  uint8_t signature[64];
} tunic_subject_t;

typedef enum tunic_status_t {
  TUNIC_REFUSED,
  TUNIC_ATTESTED,
  /** The signatures are not checked yet: see tunic_trust_authenticate(). */
  TUNIC_UNCHECKED,
} tunic_status_t;

typedef struct tunic_verdict_t {
  tunic_status_t status;
  /** Not attested, but it may be with a newer policy or other collateral. */
  bool is_inconclusive;
  /** Why it is refused. */
  char reason[512];
} tunic_verdict_t;

/** What the policy says besides whom to trust. */
typedef struct tunic_terms_t {
  /** Rises with each new policy or collateral; 0 while there is none. */
  uint64_t generation;
  /** Until when the policy and some of the collateral can admit a relay. */
  uint64_t usable_until;
  bool has_collateral;
  /** 0 for no limit. */
  uint32_t max_relays_per_cpu;
  bool caps_bandwidth;
  bool simulated;
} tunic_terms_t;

char *tunic_trust_load(const char *policy_file, const char *root,
                       const char *collateral_file);
void tunic_trust_clear(void);
tunic_terms_t tunic_trust_terms(void);
void tunic_trust_authenticate(const tunic_evidence_t *evidence, uint64_t now);
void tunic_trust_appraise(const tunic_evidence_t *evidence,
                          const tunic_subject_t *subject, uint64_t now,
                          tunic_verdict_t *verdict_out);

/* bandwidth.rs */

/** A relay's byte counter, read between two moments of our own clock. */
typedef struct tunic_reading_t {
  /** Random for each start of the relay. */
  uint64_t run;
  uint64_t bytes;
  uint64_t asked_msec, answered_msec;
} tunic_reading_t;

void tunic_meter_record(const char *identity, const tunic_reading_t *reading,
                        uint64_t min_span_msec);
uint32_t tunic_meter_cap_kb(const char *identity, uint64_t now_msec);

/* logs.rs, metrics.rs */

bool tunic_log_withhold(int severity, const char *format);
char *tunic_metrics_coarse(const char *exact, uint64_t now);

/* node.rs */

/** What the node needs from tor. */
typedef struct tunic_tor_t {
  void (*log)(int severity, const char *message);
  tunic_lex_fn lex;
  /** Check a torrc, and apply one. Each returns NULL, or an allocated error. */
  char *(*validate)(const char *text);
  char *(*configure)(const char *text);
  void (*get_keys)(tunic_keys_t *keys_out);
  bool (*rotate_onion_key)(void);
  void (*serve_retired_keys)(const uint8_t (*secrets)[32], size_t n);
  int (*onion_key_grace_period)(void);
  bool (*unlock_master_key)(const char *encrypted_file, const char *passphrase,
                            const char *out_file);
} tunic_tor_t;

typedef enum tunic_next_t {
  TUNIC_CONTINUE,
  /** Options or keys have changed. */
  TUNIC_RELOADED,
  /** Stop, as after SIGINT. */
  TUNIC_DONE,
  /** Stop at once. The cause is logged. */
  TUNIC_FAILED,
} tunic_next_t;

tunic_next_t tunic_node_open(const char *platform, const tunic_tor_t *tor);
tunic_next_t tunic_node_started(void);
tunic_next_t tunic_node_poll(void);
void tunic_node_close(void);
tunic_evidence_t *tunic_node_evidence(void);
bool tunic_node_awaits_quote(void);
bool tunic_node_would_strand_a_key(void);
bool tunic_node_sign_link(const uint8_t exporter[32], uint8_t signature[64]);

#endif /* !defined(TUNIC_RUST_H) */
