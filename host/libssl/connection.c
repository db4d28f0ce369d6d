/* Our state beside each real SSL object, and how we say no. */

#include "libssl.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <time.h>

static int slot;

static void
release(void *ssl, void *state, CRYPTO_EX_DATA *all, int index, long number,
        void *pointer)
{
  (void)ssl, (void)all, (void)index, (void)number, (void)pointer;
  struct connection *connection = state;
  if (!connection)
    return;
  forget(&connection->remote);
  SSL_CTX_free(connection->first);
  clear(&connection->in);
  clear(&connection->out);
  clear(&connection->plaintext);
  clear(&connection->hello);
  free(connection->name);
  X509_free(connection->peer);
  sk_X509_pop_free(connection->peer_issuers, X509_free);
  sk_X509_pop_free(connection->verified, X509_free);
  SSL_SESSION_free(connection->session);
  free(connection);
}

/* SSL_dup() would otherwise share our state between two objects. */
static int
start_afresh(CRYPTO_EX_DATA *to, const CRYPTO_EX_DATA *from, void **state,
             int index, long number, void *pointer)
{
  (void)to, (void)from, (void)index, (void)number, (void)pointer;
  *state = NULL;
  return 1;
}

__attribute__((constructor)) static void
reserve_slot(void)
{
  slot = SSL_get_ex_new_index(0, NULL, NULL, start_afresh, release);
}

struct connection *
connection_of(const SSL *ssl)
{
  return ssl ? SSL_get_ex_data(ssl, slot) : NULL;
}

/* NULL if there is no memory. */
struct connection *
ensure_connection(SSL *ssl)
{
  struct connection *connection = connection_of(ssl);
  if (connection || !(connection = calloc(1, sizeof(*connection))))
    return connection;
  connection->ssl = ssl;
  connection->want = SSL_NOTHING;
  if (SSL_set_ex_data(ssl, slot, connection))
    return connection;
  free(connection);
  return NULL;
}

/* The connection, if the real libssl knows nothing of its handshake. */
struct connection *
taken_over(const SSL *ssl)
{
  struct connection *connection = connection_of(ssl);
  const bool is_ours =
      connection && connection->first && connection->phase != ORDINARY;
  return is_ours ? connection : NULL;
}

/* The connection, if its key is known to be a node's. */
struct connection *
in_enclave(const SSL *ssl)
{
  struct connection *connection = connection_of(ssl);
  return connection && connection->node ? connection : NULL;
}

/* Queues an error that the operator must mend, unless `reason` is 0. Not every
 * server logs the queue, so it also goes to standard error, but not twice
 * in a row within a second. */
void
complain(int reason, const char *format, ...)
{
  static _Atomic uint64_t said;
  char text[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof(text), format, arguments);
  va_end(arguments);
  uint64_t mark = (uint64_t)time(NULL);
  for (const char *letter = text; *letter; ++letter)
    mark = 31 * mark + (uint8_t)*letter;
  if (atomic_exchange(&said, mark) != mark)
    dprintf(2, "Tunic: %s\n", text);
  if (reason)
    ERR_raise_data(ERR_LIB_SSL, reason, "Tunic: %s", text);
}

#define UNSUPPORTED "%s is not supported with a key in an enclave"

/* Returns 0, for the caller to return. */
int
refuse(const char *name)
{
  complain(ERR_R_UNSUPPORTED, UNSUPPORTED, name);
  return 0;
}

/* The same for a getter. Nobody clears the queue after one, so an error there
 * would fail the thread's next read, on any connection. */
int
withhold(const char *name)
{
  complain(0, UNSUPPORTED, name);
  return 0;
}

/* Whether the real function `name` may run. Before the key is known it may, but
 * a setting that we would not honour then rules out a node's key. */
bool
tunic_guard_connection(SSL *ssl, uintptr_t value, const char *name)
{
  if (in_enclave(ssl))
    return strstr(name, "_get") ? withhold(name) : refuse(name);
  if (ssl && value && (strstr(name, "_set") || strstr(name, "_use_"))) {
    struct connection *connection = ensure_connection(ssl);
    if (!connection)
      return false;
    connection->unsupported = name;
  }
  return true;
}

/* Ends the connection, and returns -1. The peer gets what the enclave has made
 * for it, or else `alert`, if nothing has been sent yet. 0 stands for no alert,
 * and for a `reason` that is queued already. */
int
fail(struct connection *connection, int alert, int reason)
{
  if (reason)
    ERR_raise(ERR_LIB_SSL, reason);
  if (alert && !connection->has_output) {
    const uint8_t record[] = {SSL3_RT_ALERT, 3, 3, 0, 2, SSL3_AL_FATAL, alert};
    put(&connection->out, record, sizeof(record));
    connection->has_output = true;
  }
  if (connection->phase != BROKEN)
    flush_through(connection);
  forget(&connection->remote);
  connection->phase = BROKEN;
  connection->want = SSL_NOTHING;
  /* Squid tries again for as long as this is EAGAIN. */
  errno = EPROTO;
  return -1;
}
