/**
 * \file module.h
 * \brief What the module's files offer one another.
 **/

#ifndef TUNIC_MODULE_H
#define TUNIC_MODULE_H

#include "tunic/hooks.h"
#include "tunic/rust.h"

#include "lib/conf/confdecl.h"

#define CONF_CONTEXT STRUCT
#include "tunic/options.inc"
#undef CONF_CONTEXT
typedef struct tunic_options_t tunic_options_t;

/** The only format of ours that the log filter passes: see logs.rs. */
#define TUNIC_LOG_FORMAT "Tunic: %s"

/* module.c */
const tunic_options_t *tunic_options(void);
void tunic_log(int severity, const char *format, ...) CHECK_PRINTF(2, 3);
void tunic_trust_may_have_changed(void);

/* enclave.c */
void tunic_enclave_enter(const char *platform);
int tunic_enclave_start(void);
void tunic_enclave_shutdown(void);

/* torrc.c */
void tunic_torrc_lex(const char *text, tunic_entries_t *entries);
char *tunic_torrc_validate(const char *text, const or_options_t *in_force);
int tunic_torrc_print_entries(void);
int tunic_torrc_print_options(void);

/* keys.c */
void tunic_keys_get_own(tunic_keys_t *keys_out);
bool tunic_keys_unlock_master(const char *encrypted_file,
                              const char *passphrase, const char *out_file);

/* onion_keys.c */
bool tunic_onion_key_rotate(void);
void tunic_onion_keys_serve(const uint8_t (*secrets)[32], size_t n);
void tunic_onion_key_watch_consensus(void);
bool tunic_onion_key_is_published(void);

/* voting_cert.c */
int tunic_voting_cert_renew(time_t now);

/* own_evidence.c */
bool tunic_own_evidence_is_public(void);
tunic_evidence_t *tunic_own_evidence(void);
void tunic_own_evidence_republish_if_changed(void);

/* verify.c */
typedef struct tunic_job_t tunic_job_t;
void tunic_verify_start(void);
bool tunic_verify_is_busy(void);
tunic_job_t *tunic_verify_later(const tunic_evidence_t *evidence,
                                void (*done)(void *), void *arg);
void tunic_verify_cancel(tunic_job_t *job);
void tunic_verify_now(const tunic_evidence_t *evidence,
                      const tunic_subject_t *subject,
                      tunic_verdict_t *verdict_out);
void tunic_log_refusal(const char *what, const char *nickname,
                       const char *identity, const char *reason);

/* admission.c */
bool tunic_we_vote_on_evidence(void);
tunic_evidence_t *tunic_descriptor_evidence(const routerinfo_t *ri);
tunic_subject_t tunic_descriptor_subject(const routerinfo_t *ri);
void tunic_descriptors_verify_ahead(void);

/* sighting.c */
void tunic_sighting_start(void);
void tunic_sighting_note(const char *identity,
                         const tunic_evidence_t *evidence);
bool tunic_sighting_is_wanted(const char *identity);
const char *tunic_sighting_objection(const routerinfo_t *ri, const char *cpu);

/* path.c */
/** Starts the family ID that authorities give all relays on one CPU. */
#define TUNIC_CPU_FAMILY "sgx-cpu:"
bool tunic_consensus_knows_flag(const networkstatus_t *consensus);
bool tunic_relay_has_flag(const char *identity);

/* link.c */
bool tunic_link_is_attested(const or_connection_t *conn);
void tunic_links_verify_again(void);

/* hsdir_trust.c */
void tunic_hsdir_trust_review(void);

/* hsdir_metrics.c */
struct metrics_store_t;
void tunic_hsdir_add_metrics(struct metrics_store_t *store);
void tunic_lookup_add_metrics(struct metrics_store_t *store);

/* metrics.c */
void tunic_metrics_count_link(bool attested);
void tunic_metrics_count_refusal(const char *reason);
void tunic_metrics_note_vote(int n_relays, int n_attested_relays);
const smartlist_t *tunic_metrics_get_stores(void);

/* bandwidth.c */
void tunic_bandwidth_start(void);
void tunic_bandwidth_ask(or_connection_t *conn);
void tunic_bandwidth_answer(or_connection_t *conn);
void tunic_bandwidth_record(or_connection_t *conn, const uint8_t *body,
                            size_t len);

#endif /* !defined(TUNIC_MODULE_H) */
