/* Moves records between the server's BIOs and the enclave, with the results
 * that OpenSSL would give. */

#include "libssl.h"

#include <errno.h>
#include <limits.h>

#define MAX_RECORD_LEN (SSL3_RT_MAX_PLAIN_LENGTH + 2048)
#define READ_AHEAD_LEN (48 << 10)
/* What one request to the enclave encrypts. */
#define MAX_SEND_LEN (64 << 10)
/* In the first record of a handshake. */
#define SESSION_ID_OFFSET (SSL3_RT_HEADER_LENGTH + 4 + 2 + SSL3_RANDOM_SIZE)

/* nginx and Apache answer these in their own way. */
static int
reason_for_stranger(const uint8_t *head)
{
  if (!memcmp(head, "GET ", 4) || !memcmp(head, "POST ", 5) ||
      !memcmp(head, "HEAD ", 5) || !memcmp(head, "PUT ", 4))
    return SSL_R_HTTP_REQUEST;
  return memcmp(head, "CONNE", 5) ? SSL_R_WRONG_VERSION_NUMBER
                                  : SSL_R_HTTPS_PROXY_REQUEST;
}

/* Moves `whole` past each whole record. Returns how many bytes the next lacks,
 * or 0 once the connection has failed. */
static size_t
scan(struct connection *connection)
{
  for (;;) {
    struct span rest = content(&connection->in), head;
    take(&rest, connection->whole, &head);
    if (!take(&rest, SSL3_RT_HEADER_LENGTH, &head))
      return SSL3_RT_HEADER_LENGTH - rest.len;
    const size_t len = (size_t)head.data[3] << 8 | head.data[4];
    if (head.data[1] != SSL3_VERSION_MAJOR) {
      fail(connection, 0, reason_for_stranger(head.data));
      return 0;
    }
    if (len > MAX_RECORD_LEN) {
      fail(connection, SSL_AD_RECORD_OVERFLOW, SSL_R_PACKET_LENGTH_TOO_LONG);
      return 0;
    }
    if (len > rest.len)
      return len - rest.len;
    connection->whole += SSL3_RT_HEADER_LENGTH + len;
  }
}

static int
note_end(struct connection *connection, BIO *bio, int result)
{
  connection->want = SSL_READING;
  if (BIO_should_retry(bio) || !BIO_eof(bio))
    return result;
  if (!(SSL_get_options(connection->ssl) & SSL_OP_IGNORE_UNEXPECTED_EOF)) {
    fail(connection, 0, SSL_R_UNEXPECTED_EOF_WHILE_READING);
    errno = 0;
    return result;
  }
  connection->has_peer_closed = true;
  SSL_set_shutdown(connection->ssl,
                   SSL_get_shutdown(connection->ssl) | SSL_RECEIVED_SHUTDOWN);
  return result;
}

/* Returns 1 once another record is whole, or else what the BIO did. Unless the
 * server reads ahead, it expects the next record to stay in its socket. */
int
read_records(struct connection *connection)
{
  BIO *bio = SSL_get_rbio(connection->ssl);
  const size_t had = connection->whole;
  for (;;) {
    uint8_t bytes[READ_AHEAD_LEN];
    const size_t missing = scan(connection);
    if (!missing)
      return -1;
    if (connection->whole > had)
      return 1;
    errno = 0;
    const int len = BIO_read(
        bio, bytes,
        SSL_get_read_ahead(connection->ssl) ? READ_AHEAD_LEN : (int)missing);
    if (len <= 0)
      return note_end(connection, bio, len);
    put(&connection->in, bytes, (size_t)len);
    if (connection->in.is_spoilt)
      return fail(connection, 0, ERR_R_MALLOC_FAILURE);
  }
}

/* Gives the enclave the whole records. False if it ends the connection. */
bool
pass_records(struct connection *connection)
{
  const struct span records = {content(&connection->in).data,
                               connection->whole};
  /* This one needs no answer, and so can travel with the next. */
  if (records.len == SSL3_RT_HEADER_LENGTH + 1 &&
      records.data[0] == SSL3_RT_CHANGE_CIPHER_SPEC)
    return true;
  const bool is_well = call(connection, RECEIVE, records);
  consume(&connection->in, records.len);
  connection->whole = 0;
  return is_well;
}

/* nginx logs a reason that it does not know as critical. */
static void
queue_failure(const struct reply *reply)
{
  static const struct {
    const char *words;
    int reason;
  } reasons[] = {
      {"NoCipherSuitesInCommon", SSL_R_NO_SHARED_CIPHER},
      {"NoKxGroupsInCommon", SSL_R_NO_SUITABLE_KEY_SHARE},
      {"Signature", SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM},
      {"incompatible", SSL_R_UNSUPPORTED_PROTOCOL},
      {"sent no certificates", SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE},
      {"invalid peer certificate", SSL_R_CERTIFICATE_VERIFY_FAILED},
      {"cannot decrypt", SSL_R_DECRYPTION_FAILED_OR_BAD_RECORD_MAC},
  };
  char text[200];
  snprintf(text, sizeof(text), "%.*s", (int)reply->note.len, reply->note.data);
  if (!strncmp(text, "the ", 4)) {
    /* These are the enclave's own words, and not the peer's fault. */
    complain(ERR_R_INTERNAL_ERROR, "%s", text);
    return;
  }
  int reason = reply->alert ? SSL_AD_REASON_OFFSET + (int)reply->alert : 0;
  for (size_t i = 0; !reason && i < sizeof(reasons) / sizeof(*reasons); ++i)
    if (strstr(text, reasons[i].words))
      reason = reasons[i].reason;
  ERR_raise_data(ERR_LIB_SSL, reason ? reason : SSL_R_UNEXPECTED_MESSAGE, "%s",
                 text);
}

/* False if the server refuses the certificates of a resumed session. */
static bool
note_handshake(struct connection *connection, const struct reply *reply)
{
  struct span rest = reply->records, id;
  if (!connection->has_output && reply->version == TLS1_2_VERSION &&
      take(&rest, SESSION_ID_OFFSET, &id) && take_field(&rest, 1, &id) &&
      id.len <= sizeof(connection->session_id))
    memcpy(connection->session_id, id.data,
           connection->session_id_len = (uint8_t)id.len);
  const uint8_t suite[] = {(uint8_t)(reply->suite >> 8), (uint8_t)reply->suite};
  if (reply->suite)
    connection->cipher = SSL_CIPHER_find(connection->ssl, suite);
  if (reply->version)
    connection->version = (int)reply->version;
  connection->group = (int)reply->group;
  connection->is_resumed = reply->is_resumed;
  if (reply->state != ESTABLISHED && reply->state != CLOSED)
    return true;
  /* They may have expired or been revoked since the session began. */
  if (reply->note.len && !connection->peer &&
      judge_client(connection, reply->note))
    return false;
  return connection->is_established = true;
}

/* False if the connection has ended. The error is then queued. */
bool
take_reply(struct connection *connection, const struct reply *reply)
{
  if (!connection->is_established && !note_handshake(connection, reply))
    return false;
  put(&connection->out, reply->records.data, reply->records.len);
  put(&connection->plaintext, reply->plaintext.data, reply->plaintext.len);
  connection->has_output |= reply->records.len > 0;
  connection->has_peer_closed |= reply->state == CLOSED;
  if (connection->out.is_spoilt || connection->plaintext.is_spoilt) {
    ERR_raise(ERR_LIB_SSL, ERR_R_MALLOC_FAILURE);
    return false;
  }
  if (reply->state == FAILED)
    queue_failure(reply);
  return reply->state != FAILED;
}

/* Returns 1 once the BIO has taken all output, or else what it did. */
int
flush(struct connection *connection)
{
  for (struct span out; (out = content(&connection->out)).len;) {
    errno = 0;
    const int len =
        BIO_write(SSL_get_wbio(connection->ssl), out.data, (int)out.len);
    if (len <= 0) {
      connection->want = SSL_WRITING;
      return len;
    }
    consume(&connection->out, (size_t)len);
  }
  return 1;
}

/* As flush(), for output that the BIO must not hold back. */
int
flush_through(struct connection *connection)
{
  if (!content(&connection->out).len && !connection->is_unflushed)
    return 1;
  connection->is_unflushed = true;
  int result = flush(connection);
  if (result > 0 && (result = BIO_flush(SSL_get_wbio(connection->ssl))) <= 0)
    connection->want = SSL_WRITING;
  connection->is_unflushed = result <= 0;
  return result;
}

/* Returns 1 once there is plaintext, or else as SSL_read(). */
static int
fill(struct connection *connection)
{
  SSL *ssl = connection->ssl;
  if (SSL_get_shutdown(ssl) & SSL_RECEIVED_SHUTDOWN)
    return 0;
  while (!content(&connection->plaintext).len) {
    if (connection->has_peer_closed) {
      SSL_set_shutdown(ssl, SSL_get_shutdown(ssl) | SSL_RECEIVED_SHUTDOWN);
      errno = 0;
      return 0;
    }
    const int result = read_records(connection);
    if (result <= 0)
      return result;
    const bool was_writing = content(&connection->out).len;
    if (!pass_records(connection))
      return fail(connection, 0, 0);
    /* An answer to the peer, such as no to renegotiation. If the BIO does not
     * take it now, it leaves with the next write. */
    if (!was_writing && content(&connection->out).len)
      flush_through(connection);
    connection->want = SSL_NOTHING;
  }
  return 1;
}

static int
read_some(struct connection *connection, void *data, size_t len, bool keeps)
{
  const int result = fill(connection);
  if (result <= 0)
    return result;
  const struct span plaintext = content(&connection->plaintext);
  len = len < plaintext.len ? len : plaintext.len;
  if (len)
    memcpy(data, plaintext.data, len);
  if (!keeps)
    consume(&connection->plaintext, len);
  return (int)len;
}

/* After SSL_ERROR_WANT_WRITE, the server calls again with the same bytes. */
static int
write_some(struct connection *connection, const uint8_t *data, size_t len)
{
  if (SSL_get_shutdown(connection->ssl) & SSL_SENT_SHUTDOWN) {
    ERR_raise(ERR_LIB_SSL, SSL_R_PROTOCOL_IS_SHUTDOWN);
    return -1;
  }
  if (len < connection->sealed || len > INT_MAX)
    return fail(connection, 0, SSL_R_BAD_LENGTH);
  const bool takes_part =
      SSL_get_mode(connection->ssl) & SSL_MODE_ENABLE_PARTIAL_WRITE;
  for (;;) {
    const size_t done = connection->sealed, left = len - done;
    const int result = flush(connection);
    if (result <= 0)
      return result;
    if (!left || (done && takes_part)) {
      connection->sealed = 0;
      return (int)done;
    }
    const struct span part = {data + done,
                              left < MAX_SEND_LEN ? left : MAX_SEND_LEN};
    if (!call(connection, SEND, part))
      return fail(connection, 0, 0);
    connection->sealed += part.len;
  }
}

/* Defines a function and its twin, which counts in a size_t. */
#define TRANSFER(name, pointer, ours)                                          \
  int name(SSL *ssl, pointer data, int signed_len)                             \
  {                                                                            \
    int result;                                                                \
    const size_t len = (size_t)signed_len;                                     \
    struct connection *connection =                                            \
        signed_len < 0 ? NULL : after_handshake(ssl, &result);                 \
    if (!connection)                                                           \
      return REAL(name)(ssl, data, signed_len);                                \
    return result > 0 ? ours : result;                                         \
  }                                                                            \
  int name##_ex(SSL *ssl, pointer data, size_t len, size_t *count)             \
  {                                                                            \
    int result;                                                                \
    struct connection *connection = after_handshake(ssl, &result);             \
    if (!connection)                                                           \
      return REAL(name##_ex)(ssl, data, len, count);                           \
    result = result > 0 ? ours : result;                                       \
    *count = result > 0 ? (size_t)result : 0;                                  \
    return result > 0;                                                         \
  }

TRANSFER(SSL_read, void *, read_some(connection, data, len, false))
TRANSFER(SSL_peek, void *, read_some(connection, data, len, true))
TRANSFER(SSL_write, const void *, write_some(connection, data, len))

int
SSL_shutdown(SSL *ssl)
{
  const int both = SSL_SENT_SHUTDOWN | SSL_RECEIVED_SHUTDOWN;
  struct connection *connection = taken_over(ssl);
  if (!connection)
    return REAL(SSL_shutdown)(ssl);
  connection->want = SSL_NOTHING;
  if (connection->phase != IN_USE) {
    ERR_raise(ERR_LIB_SSL, SSL_R_SHUTDOWN_WHILE_IN_INIT);
    return -1;
  }
  const int before = SSL_get_shutdown(ssl);
  if (SSL_get_quiet_shutdown(ssl)) {
    SSL_set_shutdown(ssl, both);
    return 1;
  }
  if (!(before & SSL_SENT_SHUTDOWN)) {
    SSL_set_shutdown(ssl, before | SSL_SENT_SHUTDOWN);
    if (!call(connection, CLOSE, (struct span){0}))
      return fail(connection, 0, 0);
    connection->is_closing = true;
  }
  if (connection->is_closing) {
    if (flush(connection) <= 0)
      return -1;
    connection->is_closing = false;
    (void)BIO_flush(SSL_get_wbio(ssl));
  } else {
    while (fill(connection) > 0)
      clear(&connection->plaintext);
    if (SSL_get_shutdown(ssl) != both)
      return -1;
  }
  return SSL_get_shutdown(ssl) == both;
}

int
SSL_get_error(const SSL *ssl, int result)
{
  const struct connection *connection = taken_over(ssl);
  if (!connection || result > 0 || ERR_peek_error())
    return REAL(SSL_get_error)(ssl, result);
  const int want = connection->want;
  if (want == SSL_X509_LOOKUP)
    return SSL_ERROR_WANT_X509_LOOKUP;
  if (want == SSL_CLIENT_HELLO_CB)
    return SSL_ERROR_WANT_CLIENT_HELLO_CB;
  /* HAProxy has one BIO for both, and leaves the other direction's flag set. */
  if (want == SSL_WRITING && BIO_should_write(SSL_get_wbio(ssl)))
    return SSL_ERROR_WANT_WRITE;
  if (want != SSL_NOTHING) {
    BIO *bio = want == SSL_READING ? SSL_get_rbio(ssl) : SSL_get_wbio(ssl);
    if (BIO_should_read(bio) || BIO_should_write(bio))
      return BIO_should_read(bio) ? SSL_ERROR_WANT_READ : SSL_ERROR_WANT_WRITE;
  }
  const bool has_closed = connection->has_peer_closed &&
                          (SSL_get_shutdown(ssl) & SSL_RECEIVED_SHUTDOWN);
  return has_closed ? SSL_ERROR_ZERO_RETURN : SSL_ERROR_SYSCALL;
}
