/* Answers for a connection of which the real libssl has seen nothing. */

#include "libssl.h"

#include <openssl/rand.h>

/* Defines a getter, whose answer `ours` may use the connection `it`. */
#define GETTER(type, name, ours)                                               \
  type name(const SSL *ssl)                                                    \
  {                                                                            \
    struct connection *it = taken_over(ssl);                                   \
    return it ? (ours) : REAL(name)(ssl);                                      \
  }

/* Marks the sessions that stand for one in an enclave. */
static int session_slot;

__attribute__((constructor)) static void
reserve_slot(void)
{
  session_slot = SSL_SESSION_get_ex_new_index(0, NULL, NULL, NULL, NULL);
}

static bool
is_silent(const struct connection *it)
{
  return !it->hello.end;
}

static int
version_of(const struct connection *it)
{
  const bool is_settled = it->phase > AT_HELLO && it->version >= TLS1_2_VERSION;
  return is_settled ? it->version : REAL(SSL_version)(it->ssl);
}

/* A client has a certificate only once it has proved to hold the key. */
static X509 *
peer_of(const struct connection *it, bool is_shared)
{
  X509 *peer = it->is_established ? it->peer : NULL;
  return peer && (!is_shared || X509_up_ref(peer)) ? peer : NULL;
}

/* A session with all but the secrets. It resumes nothing. */
static SSL_SESSION *
session_of(struct connection *it, bool is_shared)
{
  if (!it->session) {
    if (!(it->session = SSL_SESSION_new()))
      return NULL;
    SSL_SESSION_set_ex_data(it->session, session_slot, &session_slot);
  }
  SSL_SESSION *session = it->session;
  if (it->is_established && !SSL_SESSION_get0_cipher(session)) {
    /* TLS 1.3 has no id on the wire, and OpenSSL too makes one up. */
    if (it->version == TLS1_3_VERSION &&
        RAND_bytes(it->session_id, sizeof(it->session_id)) > 0)
      it->session_id_len = sizeof(it->session_id);
    SSL_SESSION_set1_id(session, it->session_id, it->session_id_len);
    SSL_SESSION_set_protocol_version(session, it->version);
    SSL_SESSION_set_cipher(session, it->cipher);
    SSL_SESSION_set1_hostname(session, it->name);
  }
  return !is_shared || SSL_SESSION_up_ref(session) ? session : NULL;
}

static OSSL_HANDSHAKE_STATE
state_of(const struct connection *it)
{
  return it->phase == IN_USE ? TLS_ST_OK
         : is_silent(it)     ? TLS_ST_BEFORE
                             : TLS_ST_SR_CLNT_HELLO;
}

static const char *
describe(const struct connection *it, bool is_long)
{
  if (it->phase == BROKEN)
    return is_long ? "error" : "SSLERR";
  if (it->phase == IN_USE)
    return is_long ? "SSL negotiation finished successfully" : "SSLOK";
  return is_long ? "handshake in an enclave" : "TUNIC";
}

// clang-format off
GETTER(int, SSL_want, it->want)
GETTER(int, SSL_in_before, state_of(it) == TLS_ST_BEFORE)
GETTER(int, SSL_in_init, it->phase != IN_USE)
GETTER(int, SSL_is_init_finished, it->phase == IN_USE && !it->owes_handshake)
GETTER(OSSL_HANDSHAKE_STATE, SSL_get_state, state_of(it))
GETTER(const char *, SSL_state_string, describe(it, false))
GETTER(const char *, SSL_state_string_long, describe(it, true))
GETTER(int, SSL_pending, it->phase == IN_USE ? (int)content(&it->plaintext).len : 0)
GETTER(int, SSL_has_pending, content(&it->plaintext).len || content(&it->in).len)
GETTER(int, SSL_version, version_of(it))
GETTER(const char *, SSL_get_version, version_of(it) == TLS1_2_VERSION ? "TLSv1.2" : "TLSv1.3")
GETTER(const SSL_CIPHER *, SSL_get_current_cipher, it->cipher)
GETTER(int, SSL_session_reused, it->is_resumed)
GETTER(SSL_SESSION *, SSL_get_session, session_of(it, false))
GETTER(X509 *, SSL_get0_peer_certificate, peer_of(it, false))
GETTER(X509 *, SSL_get1_peer_certificate, peer_of(it, true))
GETTER(STACK_OF(X509) *, SSL_get_peer_cert_chain, it->is_established ? it->peer_issuers : NULL)
GETTER(STACK_OF(X509) *, SSL_get0_verified_chain, it->verified)
GETTER(int, SSL_get_servername_type, it->name ? TLSEXT_NAMETYPE_host_name : -1)
// clang-format on

SSL_SESSION *
SSL_get1_session(SSL *ssl)
{
  struct connection *it = taken_over(ssl);
  return it ? session_of(it, true) : REAL(SSL_get1_session)(ssl);
}

size_t
SSL_SESSION_get_master_key(const SSL_SESSION *session, uint8_t *key, size_t len)
{
  if (SSL_SESSION_get_ex_data(session, session_slot))
    return (size_t)withhold("SSL_SESSION_get_master_key");
  return REAL(SSL_SESSION_get_master_key)(session, key, len);
}

const char *
SSL_get_servername(const SSL *ssl, const int type)
{
  const struct connection *it = taken_over(ssl);
  if (!it)
    return REAL(SSL_get_servername)(ssl, type);
  return type == TLSEXT_NAMETYPE_host_name ? it->name : NULL;
}

void
SSL_get0_alpn_selected(const SSL *ssl, const uint8_t **data, unsigned *len)
{
  const struct connection *it = taken_over(ssl);
  if (!it) {
    REAL(SSL_get0_alpn_selected)(ssl, data, len);
    return;
  }
  *len = it->protocol_len;
  *data = *len ? it->protocol : NULL;
}

static long
offered_groups(const struct connection *it, int *nids)
{
  struct span groups;
  if (it->is_resumed && it->version == TLS1_2_VERSION)
    return 0;
  extension_list(it, TLSEXT_TYPE_supported_groups, 2, &groups);
  const long count = (long)groups.len / 2;
  for (size_t id; nids && take_number(&groups, 2, &id);)
    *nids++ = nid_of_group(id);
  return count;
}

/* Those that would set or get what only the enclave has. */
static const char *
unsupported_control(int command)
{
  switch (command) {
    case SSL_CTRL_SET_GROUPS:
    case SSL_CTRL_SET_GROUPS_LIST:
    case SSL_CTRL_SET_TMP_ECDH:
      return "SSL_set1_groups";
    case SSL_CTRL_SET_SIGALGS:
    case SSL_CTRL_SET_SIGALGS_LIST:
      return "SSL_set1_sigalgs";
    case SSL_CTRL_SET_CLIENT_SIGALGS:
    case SSL_CTRL_SET_CLIENT_SIGALGS_LIST:
      return "SSL_set1_client_sigalgs";
    case SSL_CTRL_SET_MAX_SEND_FRAGMENT:
      return "SSL_set_max_send_fragment";
    case SSL_CTRL_GET_SHARED_GROUP:
      return "SSL_get_shared_group";
    case SSL_CTRL_GET_TMP_KEY:
      return "SSL_get_tmp_key";
    case SSL_CTRL_GET_PEER_TMP_KEY:
      return "SSL_get_peer_tmp_key";
    case SSL_CTRL_GET_SIGNATURE_NID:
      return "SSL_get_signature_nid";
    case SSL_CTRL_GET_PEER_SIGNATURE_NID:
      return "SSL_get_peer_signature_nid";
    case SSL_CTRL_GET_EC_POINT_FORMATS:
      return "SSL_get0_ec_point_formats";
    case SSL_CTRL_GET_EXTMS_SUPPORT:
      return "SSL_get_extms_support";
    default:
      return NULL;
  }
}

long
SSL_ctrl(SSL *ssl, int command, long number, void *pointer)
{
  const char *unsupported = unsupported_control(command);
  if (unsupported && !tunic_guard_connection(ssl, true, unsupported))
    return 0;
  const struct connection *it = taken_over(ssl);
  struct span body;
  switch (it ? command : 0) {
    case SSL_CTRL_GET_GROUPS:
      return offered_groups(it, pointer);
    case SSL_CTRL_GET_NEGOTIATED_GROUP:
      return it->group ? nid_of_group((size_t)it->group) : NID_undef;
    case SSL_CTRL_GET_RAW_CIPHERLIST:
      if (!pointer)
        return 2;
      *(const uint8_t **)pointer = it->suites.data;
      return (long)it->suites.len;
    case SSL_CTRL_GET_RI_SUPPORT:
      return has_number(it->suites, SSL3_CK_SCSV & 0xffff) ||
             find_extension(it, TLSEXT_TYPE_renegotiate, &body);
    default:
      return REAL(SSL_ctrl)(ssl, command, number, pointer);
  }
}
