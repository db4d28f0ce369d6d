/* Reads the ClientHello, for the server's callbacks. The enclave parses it
 * again, and believes nothing that we have found. */

#include "libssl.h"

#define MESSAGE_HEAD_LEN 4
/* As in the enclave. */
#define MAX_HELLO_LEN 0xffff
/* With the records around it. */
#define MAX_WIRE_LEN (2 * MAX_HELLO_LEN)

bool
find_extension(const struct connection *connection, size_t type,
               struct span *body)
{
  struct span rest = connection->extensions;
  for (size_t found;
       take_number(&rest, 2, &found) && take_field(&rest, 2, body);)
    if (found == type)
      return true;
  *body = (struct span){0};
  return false;
}

/* For an extension that is one list, after a length of `width` bytes. */
bool
extension_list(const struct connection *connection, size_t type, size_t width,
               struct span *list)
{
  struct span body;
  *list = (struct span){0};
  return find_extension(connection, type, &body) &&
         take_field(&body, width, list) && !body.len;
}

/* Whether a list of numbers of two bytes has this one. */
bool
has_number(struct span numbers, size_t wanted)
{
  for (size_t number; take_number(&numbers, 2, &number);)
    if (number == wanted)
      return true;
  return false;
}

bool
has_protocol(struct span protocols, struct span wanted)
{
  for (struct span one; wanted.len && take_field(&protocols, 1, &one);)
    if (one.len == wanted.len && !memcmp(one.data, wanted.data, one.len))
      return true;
  return false;
}

/* Servers' callbacks rely on libssl for these checks. */
static bool
has_sound_protocols(const struct connection *connection)
{
  const size_t type = TLSEXT_TYPE_application_layer_protocol_negotiation;
  struct span list, one;
  if (!find_extension(connection, type, &list))
    return true;
  if (!extension_list(connection, type, 2, &list))
    return false;
  do {
    if (!take_field(&list, 1, &one) || !one.len)
      return false;
  } while (list.len);
  return true;
}

static bool
take_name(struct connection *connection)
{
  struct span list, name;
  size_t type;
  if (!find_extension(connection, TLSEXT_TYPE_server_name, &list))
    return true;
  return extension_list(connection, TLSEXT_TYPE_server_name, 2, &list) &&
         take_number(&list, 1, &type) && type == TLSEXT_NAMETYPE_host_name &&
         take_field(&list, 2, &name) && !list.len &&
         name.len <= TLSEXT_MAXLEN_host_name &&
         !memchr(name.data, 0, name.len) &&
         (connection->name = strndup((const char *)name.data, name.len));
}

/* Takes the message without its head. */
bool
parse_hello(struct connection *connection, struct span body)
{
  struct span skipped;
  size_t version;
  if (!take_number(&body, 2, &version) ||
      !take(&body, SSL3_RANDOM_SIZE, &skipped) ||
      !take_field(&body, 1, &skipped) ||
      !take_field(&body, 2, &connection->suites) ||
      !take_field(&body, 1, &skipped) ||
      (body.len && !take_field(&body, 2, &connection->extensions)) || body.len)
    return false;
  connection->version = (int)version;
  for (struct span rest = connection->extensions; rest.len;)
    if (!take(&rest, 2, &skipped) || !take_field(&rest, 2, &skipped))
      return false;
  return has_sound_protocols(connection) && take_name(connection);
}

/* Returns 1 once the message is whole and parsed, or else as SSL_accept(). Its
 * records stay in the connection's input. */
int
read_hello(struct connection *connection)
{
  for (;;) {
    struct span records, skipped;
    const size_t seen = connection->whole;
    const int result = read_records(connection);
    if (result <= 0)
      return result;
    records = (struct span){content(&connection->in).data, connection->whole};
    take(&records, seen, &skipped);

    size_t type, len;
    for (struct span fragment; take_number(&records, 1, &type) &&
                               take(&records, 2, &skipped) &&
                               take_field(&records, 2, &fragment);) {
      if (type != SSL3_RT_HANDSHAKE || !fragment.len)
        return fail(connection, SSL_AD_UNEXPECTED_MESSAGE,
                    SSL_R_UNEXPECTED_RECORD);
      put(&connection->hello, fragment.data, fragment.len);
      struct span message = content(&connection->hello), body;
      if (!take_number(&message, 1, &type) || !take_number(&message, 3, &len))
        continue;
      if (type != SSL3_MT_CLIENT_HELLO)
        return fail(connection, SSL_AD_UNEXPECTED_MESSAGE,
                    SSL_R_UNEXPECTED_MESSAGE);
      if (len > MAX_HELLO_LEN || connection->whole > MAX_WIRE_LEN)
        return fail(connection, SSL_AD_ILLEGAL_PARAMETER,
                    SSL_R_EXCESSIVE_MESSAGE_SIZE);
      if (!take(&message, len, &body))
        continue;
      connection->hello.end = MESSAGE_HEAD_LEN + len;
      if (connection->hello.is_spoilt || !parse_hello(connection, body))
        return fail(connection, SSL_AD_DECODE_ERROR, SSL_R_LENGTH_MISMATCH);
      return 1;
    }
  }
}

static struct connection *
at_hello(const SSL *ssl)
{
  struct connection *connection = taken_over(ssl);
  return connection && connection->phase == AT_HELLO ? connection : NULL;
}

int
SSL_client_hello_get0_ext(SSL *ssl, unsigned type, const uint8_t **data,
                          size_t *len)
{
  const struct connection *connection = at_hello(ssl);
  struct span body;
  if (!connection)
    return REAL(SSL_client_hello_get0_ext)(ssl, type, data, len);
  if (!find_extension(connection, type, &body))
    return 0;
  if (data)
    *data = body.data;
  if (len)
    *len = body.len;
  return 1;
}

size_t
SSL_client_hello_get0_ciphers(SSL *ssl, const uint8_t **data)
{
  const struct connection *connection = at_hello(ssl);
  if (!connection)
    return REAL(SSL_client_hello_get0_ciphers)(ssl, data);
  if (data)
    *data = connection->suites.data;
  return connection->suites.len;
}
