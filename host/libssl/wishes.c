/* Puts what the server wants of a connection into the enclave's terms. */

#include "libssl.h"

#include <stdatomic.h>

static void
put_certificate(struct buffer *request, X509 *certificate)
{
  uint8_t *der = NULL;
  const int len = i2d_X509(certificate, &der);
  request->is_spoilt |= len <= 0;
  put_field(request, (struct span){der, len > 0 ? (size_t)len : 0});
  OPENSSL_free(der);
}

/* Without a chain of its own, OpenSSL shows what it finds among the CAs. */
static void
put_chain(struct buffer *request, SSL *ssl)
{
  SSL_CTX *context = SSL_get_SSL_CTX(ssl);
  STACK_OF(X509) *issuers = NULL;
  X509_STORE_CTX *search = NULL;
  int first = 0;
  SSL_get0_chain_certs(ssl, &issuers);
  if (!issuers)
    SSL_CTX_get_extra_chain_certs_only(context, &issuers);
  if (!issuers && !(SSL_get_mode(ssl) & SSL_MODE_NO_AUTO_CHAIN)) {
    X509_STORE *store = NULL;
    SSL_get0_chain_cert_store(ssl, &store);
    ERR_set_mark();
    if ((search = X509_STORE_CTX_new()) &&
        X509_STORE_CTX_init(search,
                            store ? store : SSL_CTX_get_cert_store(context),
                            SSL_get_certificate(ssl), NULL)) {
      X509_verify_cert(search);
      issuers = X509_STORE_CTX_get0_chain(search);
      first = 1;
    }
    ERR_pop_to_mark();
  }
  put_certificate(request, SSL_get_certificate(ssl));
  for (int i = first; i < sk_X509_num(issuers); ++i)
    put_certificate(request, sk_X509_value(issuers, i));
  X509_STORE_CTX_free(search);
}

static void
put_authorities(struct buffer *request, SSL *ssl)
{
  const STACK_OF(X509_NAME) *names = SSL_get_client_CA_list(ssl);
  for (int i = 0; i < sk_X509_NAME_num(names); ++i) {
    struct span der;
    if (X509_NAME_get0_der(sk_X509_NAME_value(names, i), &der.data, &der.len))
      put_field(request, der);
  }
}

static void
put_group(struct buffer *request, const struct connection *connection)
{
  const size_t field = begin_field(request);
  put_number(request, 2, choose_group(connection));
  end_field(request, field);
}

/* Each of these two returns false once the connection has failed. */

static bool
ask_for_staple(struct connection *connection, struct span *staple)
{
  SSL_CTX *context = SSL_get_SSL_CTX(connection->ssl);
  int (*callback)(SSL *, void *) = NULL;
  void *arg = NULL;
  struct span request;
  SSL_CTX_get_tlsext_status_cb(context, &callback);
  SSL_CTX_get_tlsext_status_arg(context, &arg);
  if (!callback ||
      !find_extension(connection, TLSEXT_TYPE_status_request, &request))
    return true;
  const int result = callback(connection->ssl, arg);
  if (result == SSL_TLSEXT_ERR_OK) {
    uint8_t *response = NULL;
    const long len =
        SSL_get_tlsext_status_ocsp_resp(connection->ssl, &response);
    *staple = (struct span){response, len > 0 ? (size_t)len : 0};
  } else if (result != SSL_TLSEXT_ERR_NOACK) {
    fail(connection, SSL_AD_INTERNAL_ERROR, SSL_R_CLIENTHELLO_TLSEXT);
  }
  return connection->phase != BROKEN;
}

static bool
ask_for_protocol(struct connection *connection)
{
  const struct settings *settings =
      settings_of(SSL_get_SSL_CTX(connection->ssl));
  struct span offered;
  if (!settings->on_protocols ||
      !extension_list(connection,
                      TLSEXT_TYPE_application_layer_protocol_negotiation, 2,
                      &offered))
    return true;
  const uint8_t *chosen = NULL;
  uint8_t len = 0;
  const int result =
      settings->on_protocols(connection->ssl, &chosen, &len, offered.data,
                             (unsigned)offered.len, settings->protocols_arg);
  if (result != SSL_TLSEXT_ERR_OK && result != SSL_TLSEXT_ERR_NOACK) {
    fail(connection, SSL_AD_NO_APPLICATION_PROTOCOL,
         SSL_R_NO_APPLICATION_PROTOCOL);
  } else if (result == SSL_TLSEXT_ERR_OK &&
             has_protocol(offered, (struct span){chosen, len})) {
    memcpy(connection->protocol, chosen, connection->protocol_len = len);
  }
  return connection->phase != BROKEN;
}

static unsigned
flags_of(const struct connection *connection)
{
  const uint64_t options = SSL_get_options(connection->ssl);
  const int verify = SSL_get_verify_mode(connection->ssl);
  const long cache = SSL_CTX_get_session_cache_mode(connection->first);
  unsigned flags = connection->versions;
  if (options & SSL_OP_CIPHER_SERVER_PREFERENCE)
    flags |= SERVER_ORDER;
  if (!(options & SSL_OP_NO_TICKET))
    flags |= TICKETS;
  /* The enclave's cache stands in for the server's, which is never called. */
  if ((cache & SSL_SESS_CACHE_SERVER) &&
      (!(cache & SSL_SESS_CACHE_NO_INTERNAL_STORE) ||
       SSL_CTX_sess_get_get_cb(connection->first)))
    flags |= CACHE;
  if (verify & SSL_VERIFY_PEER)
    flags |= ASK_CERTIFICATE;
  if (verify & SSL_VERIFY_FAIL_IF_NO_PEER_CERT)
    flags |= NEED_CERTIFICATE;
  return flags;
}

/* Clients do without these two, so the handshake goes on. */
static void
name_what_is_declined(SSL *ssl)
{
  static atomic_bool said_early_data, said_npn;
  if (SSL_get_max_early_data(ssl) && !atomic_exchange(&said_early_data, true))
    complain(0, "SSL_CTX_set_max_early_data has no effect with a key in an "
                "enclave: clients send no early data");
  if (settings_of(SSL_get_SSL_CTX(ssl))->offers_npn &&
      !atomic_exchange(&said_npn, true))
    complain(0, "SSL_CTX_set_next_protos_advertised_cb has no effect with a "
                "key in an enclave: use ALPN");
}

/* All that the enclave has, and no chain, for which it shows its evidence. */
static void
put_verifiers_wishes(struct connection *connection, struct buffer *request)
{
  put_number(request, 1, TLS_1_2 | TLS_1_3);
  put_number(request, 1, 0);
  put_number(request, 4, 0);
  put_field(request, connection->suites);
  put_group(request, connection);
  for (int empty = 0; empty < 4; ++empty)
    put_field(request, (struct span){0});
}

/* Runs the last of the server's callbacks. False if one fails the handshake. */
bool
put_wishes(struct connection *connection, struct buffer *request)
{
  SSL *ssl = connection->ssl;
  struct span staple = {0};
  if (connection->is_for_verifier) {
    put_verifiers_wishes(connection, request);
    return true;
  }
  if (!ask_for_protocol(connection) || !ask_for_staple(connection, &staple))
    return false;
  name_what_is_declined(ssl);

  const unsigned flags = flags_of(connection);
  const size_t tickets = SSL_get_num_tickets(ssl);
  const size_t lifetime = (size_t)SSL_CTX_get_timeout(connection->first);
  put_number(request, 1, flags);
  put_number(request, 1, tickets < UINT8_MAX ? tickets : UINT8_MAX);
  put_number(request, 4, lifetime < UINT32_MAX ? lifetime : UINT32_MAX);

  size_t field = begin_field(request);
  const STACK_OF(SSL_CIPHER) *ciphers = SSL_get_ciphers(ssl);
  for (int i = 0; i < sk_SSL_CIPHER_num(ciphers); ++i)
    put_number(request, 2,
               SSL_CIPHER_get_protocol_id(sk_SSL_CIPHER_value(ciphers, i)));
  end_field(request, field);

  put_group(request, connection);

  field = begin_field(request);
  put_chain(request, ssl);
  end_field(request, field);

  field = begin_field(request);
  if (flags & ASK_CERTIFICATE)
    put_authorities(request, ssl);
  end_field(request, field);

  put_field(request, staple);
  put_field(request,
            (struct span){connection->protocol, connection->protocol_len});
  return true;
}
