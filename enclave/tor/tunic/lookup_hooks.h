/**
 * \file lookup_hooks.h
 * \brief What the patches for private lookups call, and what they export.
 *
 * docs/lookups.md describes the whole. Contracts stand with the definitions.
 **/

#ifndef TUNIC_LOOKUP_HOOKS_H
#define TUNIC_LOOKUP_HOOKS_H

#include "core/or/or.h"

struct ed25519_public_key_t;

/** Where a private lookup is posted. */
#define TUNIC_LOOKUP_URL "/tor/hs/3/lookup"

/* hsdir.c */
bool tunic_hsdir_is_oblivious(void);
int tunic_hsdir_store(const char *descriptor);
bool tunic_hsdir_take_plain_lookup(dir_connection_t *conn, const char *query);
bool tunic_hsdir_take_private_lookup(dir_connection_t *conn, const char *url,
                                     const char *body, size_t body_len);
void tunic_hsdir_forget(const dir_connection_t *conn);

/* hsdir_trust.c */
void tunic_microdesc_add_lookups(const routerinfo_t *ri, smartlist_t *chunks);
bool tunic_lookup_needs_descriptors(const or_options_t *options);

/* lookup.c */
void tunic_lookup_narrow_hsdirs(smartlist_t *hsdirs, const char *request_key);
bool tunic_lookup_must_wait(const struct ed25519_public_key_t *service);
bool tunic_lookup_write_request(dir_connection_t *conn);
bool tunic_lookup_may_begin(entry_connection_t *stream);
int tunic_lookup_unwrap_reply(const dir_connection_t *conn, int *status,
                              char *body, size_t *body_len);

/* tor's dircache.c, so that a late reply looks like any other. */
void write_short_http_response(dir_connection_t *conn, int status,
                               const char *reason_phrase);
void write_http_response_header_impl(dir_connection_t *conn, ssize_t length,
                                     const char *type, const char *encoding,
                                     const char *extra_headers,
                                     long cache_lifetime);

#endif /* !defined(TUNIC_LOOKUP_HOOKS_H) */
