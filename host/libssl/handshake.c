/* A server's handshake. Its callbacks run here, in OpenSSL's order, and settle
 * the key. Then either the enclave or the real libssl gets the ClientHello. */

#include "libssl.h"

#include <errno.h>
#include <strings.h>

/* As in enclave/web/settings/src/tls.rs. */
#define EVIDENCE_NAME "evidence.tunic.invalid"

static const struct settings *
present_settings(const struct connection *connection)
{
  return settings_of(SSL_get_SSL_CTX(connection->ssl));
}

static void
tell(const struct connection *connection, int event)
{
  void (*callback)(const SSL *, int, int) =
      SSL_get_info_callback(connection->ssl);
  if (!callback)
    callback = SSL_CTX_get_info_callback(SSL_get_SSL_CTX(connection->ssl));
  if (callback)
    callback(connection->ssl, event, 1);
}

static bool
allows(SSL *ssl, long version, uint64_t option_against)
{
  const long most = SSL_get_max_proto_version(ssl);
  return !(SSL_get_options(ssl) & option_against) &&
         SSL_get_min_proto_version(ssl) <= version &&
         (!most || most >= version);
}

/* OpenSSL settles the version before SNI can switch the context. It is 0 if
 * the enclave has none that both sides allow. */
static void
choose_version(struct connection *connection)
{
  struct span offered;
  const bool has_list =
      extension_list(connection, TLSEXT_TYPE_supported_versions, 1, &offered);
  const bool offers_1_2 = has_list ? has_number(offered, TLS1_2_VERSION)
                                   : connection->version >= TLS1_2_VERSION;
  connection->version = 0;
  connection->options_against =
      SSL_get_options(connection->ssl) & SSL_OP_NO_SSL_MASK;
  connection->least_version = SSL_get_min_proto_version(connection->ssl);
  connection->most_version = SSL_get_max_proto_version(connection->ssl);
  if (allows(connection->ssl, TLS1_2_VERSION, SSL_OP_NO_TLSv1_2)) {
    connection->versions |= TLS_1_2;
    if (offers_1_2)
      connection->version = TLS1_2_VERSION;
  }
  if (allows(connection->ssl, TLS1_3_VERSION, SSL_OP_NO_TLSv1_3)) {
    connection->versions |= TLS_1_3;
    if (has_number(offered, TLS1_3_VERSION))
      connection->version = TLS1_3_VERSION;
  }
}

/* Each step returns 1 once it has changed the phase, or as SSL_accept(). */

static int
greet(struct connection *connection)
{
  const int result = read_hello(connection);
  if (result <= 0)
    return result;
  const struct settings *settings = present_settings(connection);
  const struct span hello = content(&connection->hello);
  if (settings->on_message)
    settings->on_message(0, connection->version, SSL3_RT_HANDSHAKE, hello.data,
                         hello.len, connection->ssl, settings->message_arg);
  connection->phase = AT_HELLO;

  /* The server may refuse names that it does not know, so it is not asked. */
  if (connection->name && !strcasecmp(connection->name, EVIDENCE_NAME)) {
    struct span protocols;
    extension_list(connection,
                   TLSEXT_TYPE_application_layer_protocol_negotiation, 2,
                   &protocols);
    connection->node = node_named(protocols);
    connection->is_for_verifier = connection->node;
  }
  return 1;
}

static int
open_in_enclave(struct connection *connection)
{
  struct buffer request = {0};
  connection->phase = IN_HANDSHAKE;
  tell(connection, SSL_CB_HANDSHAKE_START);
  bool is_open = put_wishes(connection, &request);
  if (is_open) {
    put(&request, content(&connection->in).data, connection->whole);
    consume(&connection->in, connection->whole);
    connection->whole = 0;
    if (request.is_spoilt)
      ERR_raise(ERR_LIB_SSL, ERR_R_MALLOC_FAILURE);
    is_open = !request.is_spoilt && call(connection, OPEN, content(&request));
  }
  clear(&request);
  return is_open ? 1 : fail(connection, SSL_AD_INTERNAL_ERROR, 0);
}

static int
run_hello_callback(struct connection *connection)
{
  if (connection->is_for_verifier) {
    choose_version(connection);
    return open_in_enclave(connection);
  }
  const struct settings *settings = present_settings(connection);
  int alert = SSL_AD_INTERNAL_ERROR;
  const int result =
      settings->on_hello
          ? settings->on_hello(connection->ssl, &alert, settings->hello_arg)
          : SSL_CLIENT_HELLO_SUCCESS;
  if (result == SSL_CLIENT_HELLO_RETRY) {
    connection->want = SSL_CLIENT_HELLO_CB;
    return -1;
  }
  if (result != SSL_CLIENT_HELLO_SUCCESS)
    return fail(connection, alert, SSL_R_CALLBACK_FAILED);
  choose_version(connection);
  connection->phase = AT_NAME;
  return 1;
}

static int
run_name_callback(struct connection *connection)
{
  const struct settings *settings = present_settings(connection);
  if (!settings->on_name)
    settings = settings_of(connection->first);
  int alert = SSL_AD_UNRECOGNIZED_NAME;
  if (settings->on_name &&
      settings->on_name(connection->ssl, &alert, settings->name_arg) ==
          SSL_TLSEXT_ERR_ALERT_FATAL)
    return fail(connection, alert, SSL_R_CALLBACK_FAILED);
  connection->phase = AT_CERTIFICATE;
  return 1;
}

/* A site that has a node's key uses no other. It becomes the current one. */
static struct node *
find_node(SSL *ssl)
{
  struct node *node = NULL;
  for (long which = SSL_CERT_SET_FIRST;
       !node && SSL_set_current_cert(ssl, which); which = SSL_CERT_SET_NEXT)
    node = node_of(SSL_get_privatekey(ssl));
  return node;
}

static int
choose_key(struct connection *connection)
{
  const struct settings *settings = present_settings(connection);
  const int result =
      settings->on_certificate
          ? settings->on_certificate(connection->ssl, settings->certificate_arg)
          : 1;
  if (result < 0) {
    connection->want = SSL_X509_LOOKUP;
    return -1;
  }
  if (!result)
    return fail(connection, SSL_AD_INTERNAL_ERROR, SSL_R_CERT_CB_ERROR);

  if (!(connection->node = find_node(connection->ssl)))
    return hand_back(connection)
               ? 1
               : fail(connection, SSL_AD_INTERNAL_ERROR, ERR_R_MALLOC_FAILURE);
  const char *unsupported = connection->unsupported;
  if (unsupported || (unsupported = present_settings(connection)->unsupported))
    return fail(connection, SSL_AD_INTERNAL_ERROR, refuse(unsupported));
  if (!connection->version)
    return fail(connection, SSL_AD_PROTOCOL_VERSION,
                SSL_R_UNSUPPORTED_PROTOCOL);
  return open_in_enclave(connection);
}

/* A verifier has passed none of the server's checks, so the server must never
 * take it for a client. To the server, it has hung up. */
static int
dismiss(struct connection *connection)
{
  clear(&connection->plaintext);
  fail(connection, 0, 0);
  connection->has_peer_closed = true;
  SSL_set_shutdown(connection->ssl, SSL_RECEIVED_SHUTDOWN);
  errno = 0;
  return 0;
}

static int
go_on(struct connection *connection)
{
  for (;;) {
    int result = flush_through(connection);
    /* As in OpenSSL, a client that does not wait for its tickets is no error.
     */
    if (result <= 0 && connection->is_established &&
        connection->version == TLS1_3_VERSION &&
        !BIO_should_retry(SSL_get_wbio(connection->ssl))) {
      clear(&connection->out);
      result = 1;
    }
    if (result <= 0)
      return -1;
    if (connection->is_established)
      break;
    if (read_records(connection) <= 0)
      return -1;
    if (!pass_records(connection))
      return fail(connection, 0, 0);
  }
  if (connection->is_for_verifier)
    return dismiss(connection);
  connection->phase = IN_USE;
  connection->want = SSL_NOTHING;
  tell(connection, SSL_CB_HANDSHAKE_DONE);
  return 1;
}

/* Takes a server's handshake as far as it goes, with `result` as that of
 * SSL_accept(). Returns NULL if the connection is the real libssl's. */
struct connection *
after_handshake(SSL *ssl, int *result)
{
  static int (*const steps[])(struct connection *) = {
      [READING_HELLO] = greet,       [AT_HELLO] = run_hello_callback,
      [AT_NAME] = run_name_callback, [AT_CERTIFICATE] = choose_key,
      [IN_HANDSHAKE] = go_on,
  };
  struct connection *connection = connection_of(ssl);
  if (!connection || !connection->first) {
    if (!SSL_is_server(ssl) || !REAL(SSL_in_before)(ssl) || SSL_is_dtls(ssl) ||
        !SSL_get_rbio(ssl) || !SSL_get_wbio(ssl) ||
        !(connection = ensure_connection(ssl)))
      return NULL;
    SSL_CTX_up_ref(connection->first = SSL_get_SSL_CTX(ssl));
  }
  connection->want = SSL_NOTHING;
  if (connection->phase < IN_USE) {
    ERR_clear_error();
    errno = 0;
  }
  *result = connection->phase == BROKEN ? -1 : 1;
  while (*result > 0 && connection->phase < IN_USE)
    *result = steps[connection->phase](connection);
  return connection->phase == ORDINARY ? NULL : connection;
}

/* The real libssl would sign with the placeholder. */
static bool
may_connect(SSL *ssl)
{
  return !node_of(SSL_get_privatekey(ssl)) ||
         refuse("SSL_connect with a client certificate");
}

int
SSL_connect(SSL *ssl)
{
  return may_connect(ssl) ? REAL(SSL_connect)(ssl) : -1;
}

int
SSL_do_handshake(SSL *ssl)
{
  int result;
  if (!SSL_is_server(ssl) && !may_connect(ssl))
    return -1;
  const struct connection *connection = after_handshake(ssl, &result);
  if (!connection)
    return REAL(SSL_do_handshake)(ssl);
  return connection->owes_handshake ? -1 : result;
}

/* Apache ignores the result, and would wait for the new handshake. */
int
SSL_renegotiate(SSL *ssl)
{
  struct connection *connection = in_enclave(ssl);
  if (!connection)
    return REAL(SSL_renegotiate)(ssl);
  connection->owes_handshake = true;
  return refuse("SSL_renegotiate");
}

int
SSL_accept(SSL *ssl)
{
  const struct connection *connection = connection_of(ssl);
  if (!(connection && connection->first) && REAL(SSL_in_before)(ssl))
    SSL_set_accept_state(ssl);
  return SSL_do_handshake(ssl);
}

/* The enclave's tickets allow no early data, so there is none to read. */
int
SSL_read_early_data(SSL *ssl, void *data, size_t len, size_t *read)
{
  int result;
  if (!after_handshake(ssl, &result))
    return REAL(SSL_read_early_data)(ssl, data, len, read);
  *read = 0;
  return result > 0 ? SSL_READ_EARLY_DATA_FINISH : SSL_READ_EARLY_DATA_ERROR;
}
