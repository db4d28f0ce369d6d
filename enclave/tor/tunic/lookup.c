/**
 * \file lookup.c
 * \brief A client's private lookup: the choice of HSDir, the request and the
 * reply.
 *
 * The circuit ends at an ntor key that only the enclave holds, so the request
 * needs no further encryption and no further round trip. The choice of HSDir
 * only steers. What protects the blinded key is tunic_lookup_may_begin(),
 * which every stream passes, whoever chose its circuit.
 **/

#include "tunic/lookup.h"

#include "app/config/config.h"
#include "core/mainloop/connection.h"
#include "core/or/circuitlist.h"
#include "core/or/circuituse.h"
#include "core/or/connection_edge.h"
#include "core/or/crypt_path_st.h"
#include "core/or/entry_connection_st.h"
#include "core/or/extend_info_st.h"
#include "feature/dircommon/dir_connection_st.h"
#include "feature/dircommon/directory.h"
#include "feature/hs/hs_common.h"
#include "feature/hs/hs_ident.h"
#include "feature/nodelist/nodelist.h"
#include "feature/nodelist/routerset.h"
#include "feature/nodelist/routerstatus_st.h"
#include "lib/crypt_ops/crypto_format.h"

/** Stands in tor's history of requests for "found in private", so that the
 * note expires and is purged with them. */
static routerstatus_t found_in_private;

static bool
privacy_is_required(void)
{
  return tunic_options()->PrivateLookups == 1;
}

/** Return true iff <b>conn</b> carries a private lookup. */
static bool
is_private(const dir_connection_t *conn)
{
  return conn->base_.purpose == DIR_PURPOSE_FETCH_HSDESC &&
         !strcmp_opt(conn->requested_resource, TUNIC_LOOKUP_URL);
}

/** Return true iff a circuit to <b>ntor_key</b> ends in the enclave of the
 * relay <b>identity</b>, and that answers private lookups. */
static bool
is_attested_end(const char *identity, const curve25519_public_key_t *ntor_key)
{
  const curve25519_public_key_t *attested =
      tunic_hsdir_attested_key(node_get_by_id(identity));
  return attested && ntor_key &&
         tor_memeq(attested, ntor_key, sizeof(*attested));
}

/** Return true iff tor's history has a request that it will not repeat yet. */
static bool
was_asked(routerstatus_t *hsdir, const char *request_key)
{
  return hs_lookup_last_hid_serv_request(hsdir, request_key, 0, 0) +
             hs_hsdir_requery_period(get_options()) >=
         time(NULL);
}

/** Return true iff hs_pick_hsdir() would gladly pick <b>hsdir</b>. */
static bool
is_worth_asking(routerstatus_t *hsdir, const char *request_key)
{
  return !was_asked(hsdir, request_key) &&
         !routerset_contains_node(get_options()->ExcludeNodes,
                                  node_get_by_id(hsdir->identity_digest));
}

static const char *
advice(void)
{
  if (!tunic_trust_terms().generation)
    return "Where authorities vote no SGX flag, we need a policy and "
           "collateral to verify HSDirs.";
  if (get_options()->UseMicrodescriptors == 1)
    return "With UseMicrodescriptors 1 we cannot verify HSDirs; remove it.";
  return "Check that the policy and the collateral are current, or wait: a "
         "service's HSDirs change daily.";
}

static void
explain_failure(void)
{
  static ratelim_t limit = RATELIM_INIT(60);
  char *is_due = rate_limit_log(&limit, approx_time());
  if (!is_due)
    return;
  tor_free(is_due);
  tunic_log(LOG_WARN,
            "None of an onion service's HSDirs is attested for private "
            "lookups, so none was asked. %s \"PrivateLookups auto\" would "
            "ask them anyway.",
            advice());
}

/** Of the <b>hsdirs</b> that are responsible for <b>request_key</b>, keep
 * those that answer privately. If that is only our preference, and they have
 * all failed us, keep all. A service that we found but cannot reach is not
 * their failure. */
void
tunic_lookup_narrow_hsdirs(smartlist_t *hsdirs, const char *request_key)
{
  if (!tunic_options()->PrivateLookups || !smartlist_len(hsdirs))
    return;

  smartlist_t *attested = smartlist_new();
  bool any_is_left = false;
  SMARTLIST_FOREACH_BEGIN (hsdirs, routerstatus_t *, hsdir) {
    const char *identity = hsdir->identity_digest;
    if (is_attested_end(identity, node_get_curve25519_onion_key(
                                      node_get_by_id(identity)))) {
      smartlist_add(attested, hsdir);
      any_is_left |= is_worth_asking(hsdir, request_key);
    }
  }
  SMARTLIST_FOREACH_END(hsdir);

  if (any_is_left || privacy_is_required() ||
      was_asked(&found_in_private, request_key)) {
    smartlist_clear(hsdirs);
    smartlist_add_all(hsdirs, attested);
  }
  if (!smartlist_len(hsdirs))
    explain_failure();
  smartlist_free(attested);
}

/** If <b>conn</b> should carry a private lookup, queue the request and return
 * true. It leaves once its stream has begun. */
bool
tunic_lookup_write_request(dir_connection_t *conn)
{
  static const char head[] = "POST " TUNIC_LOOKUP_URL " HTTP/1.0\r\n"
                             "Content-Length: 32\r\n\r\n";
  if (conn->base_.purpose != DIR_PURPOSE_FETCH_HSDESC ||
      !tunic_options()->PrivateLookups ||
      !tunic_hsdir_attested_key(node_get_by_id(conn->identity_digest)))
    return false;

  conn->requested_resource = tor_strdup(TUNIC_LOOKUP_URL);
  connection_buf_add(head, strlen(head), TO_CONN(conn));
  connection_buf_add((const char *)conn->hs_ident->blinded_pk.pubkey,
                     ED25519_PUBKEY_LEN, TO_CONN(conn));
  return true;
}

/** Return true iff <b>stream</b> may begin on its circuit. Otherwise close it,
 * and tor goes on to another HSDir.
 *
 * We go by the key with which the last hop was really built, and by what we
 * know now: the circuit may be older than the consensus or the policy. */
bool
tunic_lookup_may_begin(entry_connection_t *stream)
{
  const connection_t *linked = ENTRY_TO_CONN(stream)->linked_conn;
  if (!linked || linked->type != CONN_TYPE_DIR ||
      linked->purpose != DIR_PURPOSE_FETCH_HSDESC)
    return true;

  const edge_connection_t *edge = ENTRY_TO_EDGE_CONN(stream);
  const extend_info_t *end = edge->cpath_layer->extend_info;
  if (is_private(CONST_TO_DIR_CONN(linked))
          ? end && is_attested_end(end->identity_digest,
                                   &end->curve25519_onion_key)
          : !privacy_is_required())
    return true;

  tunic_log(LOG_INFO, "Withheld a lookup: its circuit does not end at a key "
                      "that is attested for private lookups.");
  mark_circuit_unusable_for_new_conns(TO_ORIGIN_CIRCUIT(edge->on_circuit));
  connection_mark_unattached_ap(stream, END_STREAM_REASON_CANT_ATTACH);
  return false;
}

/** If the response on <b>conn</b> is to a private lookup, make it the one that
 * a plain HSDir gives. Return 0, or -1 if it is malformed. */
int
tunic_lookup_unwrap_reply(const dir_connection_t *conn, int *status, char *body,
                          size_t *body_len)
{
  if (!is_private(conn) || *status != 200)
    return 0;
  tunic_log(LOG_INFO, "A private lookup was answered with %zu bytes.",
            *body_len);
  const char *descriptor = tunic_reply_decode(body, body_len);
  if (!descriptor)
    return -1;
  memmove(body, descriptor, *body_len);
  body[*body_len] = '\0';
  if (!*body_len) {
    *status = 404;
    return 0;
  }
  char request_key[ED25519_BASE64_LEN + 1];
  ed25519_public_to_base64(request_key, &conn->hs_ident->blinded_pk);
  hs_lookup_last_hid_serv_request(&found_in_private, request_key, time(NULL),
                                  1);
  return 0;
}
