/* Gives the real libssl a connection whose key has turned out to be ordinary.
 * It reads again what we have read, and runs the callbacks a second time, as
 * it would after a HelloRetryRequest. */

#include "libssl.h"

static BIO_METHOD *method;

static int
read_again(BIO *bio, char *data, int room)
{
  struct connection *connection = BIO_get_data(bio);
  const struct span earlier = content(&connection->in);
  BIO_clear_retry_flags(bio);
  if (!earlier.len) {
    const int result = BIO_read(BIO_next(bio), data, room);
    BIO_copy_next_retry(bio);
    return result;
  }
  const size_t len = earlier.len < (size_t)room ? earlier.len : (size_t)room;
  memcpy(data, earlier.data, len);
  consume(&connection->in, len);
  return (int)len;
}

static long
control(BIO *bio, int command, long number, void *pointer)
{
  if (command == BIO_CTRL_PUSH || command == BIO_CTRL_POP)
    return 1;
  return BIO_ctrl(BIO_next(bio), command, number, pointer);
}

__attribute__((constructor)) static void
make_method(void)
{
  method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_FILTER, "Tunic replay");
  if (method) {
    BIO_meth_set_read(method, read_again);
    BIO_meth_set_ctrl(method, control);
  }
}

/* False if there is no memory. */
bool
hand_back(struct connection *connection)
{
  BIO *own = SSL_get_rbio(connection->ssl);
  BIO *replay = method ? BIO_new(method) : NULL;
  if (!replay)
    return false;
  BIO_set_data(replay, connection);
  BIO_set_init(replay, 1);
  BIO_up_ref(own);
  BIO_set_next(replay, own);
  SSL_set0_rbio(connection->ssl, connection->replay = replay);
  connection->phase = ORDINARY;
  SSL_clear_options(connection->ssl, SSL_OP_NO_SSL_MASK);
  SSL_set_options(connection->ssl, connection->options_against);
  SSL_set_min_proto_version(connection->ssl, connection->least_version);
  SSL_set_max_proto_version(connection->ssl, connection->most_version);
  return true;
}

/* Squid takes the data of this BIO for an object of its own. */
BIO *
SSL_get_rbio(const SSL *ssl)
{
  const struct connection *connection = connection_of(ssl);
  BIO *bio = REAL(SSL_get_rbio)(ssl);
  return bio && connection && bio == connection->replay ? BIO_next(bio) : bio;
}
