/* Notes what a server sets on a context, and passes each call on. */

#include "libssl.h"

#include <strings.h>

static int slot;
/* The context that SSL_CONF_cmd() changes. */
static _Thread_local SSL_CTX *configured;

static void
release(void *context, void *settings, CRYPTO_EX_DATA *all, int index,
        long number, void *pointer)
{
  (void)all, (void)index, (void)number, (void)pointer;
  if (context == configured)
    configured = NULL;
  free(settings);
}

__attribute__((constructor)) static void
reserve_slot(void)
{
  slot = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, release);
}

/* Every context has them, as it comes from SSL_CTX_new_ex(). */
struct settings *
settings_of(const SSL_CTX *context)
{
  return SSL_CTX_get_ex_data(context, slot);
}

SSL_CTX *
SSL_CTX_new_ex(OSSL_LIB_CTX *library, const char *query,
               const SSL_METHOD *method)
{
  SSL_CTX *context = REAL(SSL_CTX_new_ex)(library, query, method);
  struct settings *settings = context ? calloc(1, sizeof(*settings)) : NULL;
  if (settings && SSL_CTX_set_ex_data(context, slot, settings))
    return context;
  free(settings);
  SSL_CTX_free(context);
  return NULL;
}

SSL_CTX *
SSL_CTX_new(const SSL_METHOD *method)
{
  return SSL_CTX_new_ex(NULL, NULL, method);
}

/* Whether the real function `name` may run. A server may load its key before
 * or after, so whichever comes second fails, and so does every handshake. */
bool
tunic_guard_context(SSL_CTX *context, uintptr_t value, const char *name)
{
  struct settings *settings = context ? settings_of(context) : NULL;
  if (!settings || !value)
    return true;
  settings->unsupported = name;
  return !settings->has_node || refuse(name);
}

/* Follows a call that may have loaded a key, and returns its result. */
static int
note_key(SSL_CTX *context, int result)
{
  if (result <= 0 || !node_of(SSL_CTX_get0_privatekey(context)))
    return result;
  settings_of(context)->has_node = true;
  const char *unsupported = settings_of(context)->unsupported;
  return unsupported ? refuse(unsupported) : result;
}

int
SSL_CTX_use_PrivateKey(SSL_CTX *context, EVP_PKEY *key)
{
  return note_key(context, REAL(SSL_CTX_use_PrivateKey)(context, key));
}

int
SSL_CTX_use_PrivateKey_file(SSL_CTX *context, const char *file, int type)
{
  return note_key(context,
                  REAL(SSL_CTX_use_PrivateKey_file)(context, file, type));
}

#define NOTE_CALLBACK(function, callback_field, arg_field)                     \
  void function(SSL_CTX *context,                                              \
                __typeof__(settings_of(0)->callback_field) callback,           \
                void *arg)                                                     \
  {                                                                            \
    settings_of(context)->callback_field = callback;                           \
    settings_of(context)->arg_field = arg;                                     \
    REAL(function)(context, callback, arg);                                    \
  }

NOTE_CALLBACK(SSL_CTX_set_client_hello_cb, on_hello, hello_arg)
NOTE_CALLBACK(SSL_CTX_set_cert_cb, on_certificate, certificate_arg)
NOTE_CALLBACK(SSL_CTX_set_alpn_select_cb, on_protocols, protocols_arg)
NOTE_CALLBACK(SSL_CTX_set_cert_verify_callback, on_chain, chain_arg)

void
SSL_CTX_set_msg_callback(SSL_CTX *context,
                         __typeof__(settings_of(0)->on_message) callback)
{
  settings_of(context)->on_message = callback;
  REAL(SSL_CTX_set_msg_callback)(context, callback);
}

void
SSL_CTX_set_next_protos_advertised_cb(SSL_CTX *context,
                                      SSL_CTX_npn_advertised_cb_func callback,
                                      void *arg)
{
  settings_of(context)->offers_npn = callback;
  REAL(SSL_CTX_set_next_protos_advertised_cb)(context, callback, arg);
}

long
SSL_CTX_callback_ctrl(SSL_CTX *context, int command, void (*callback)(void))
{
  if (command == SSL_CTRL_SET_TLSEXT_SERVERNAME_CB)
    settings_of(context)->on_name = (int (*)(SSL *, int *, void *))callback;
  if (command == SSL_CTRL_SET_TLSEXT_TICKET_KEY_CB &&
      !tunic_guard_context(context, (uintptr_t)callback,
                           "SSL_CTX_set_tlsext_ticket_key_cb"))
    return 0;
  return REAL(SSL_CTX_callback_ctrl)(context, command, callback);
}

static const char *
unsupported_control(int command)
{
  switch (command) {
    case SSL_CTRL_SET_TLSEXT_TICKET_KEYS:
      return "SSL_CTX_set_tlsext_ticket_keys";
    case SSL_CTRL_GET_TLSEXT_TICKET_KEYS:
      return "SSL_CTX_get_tlsext_ticket_keys";
    case SSL_CTRL_SET_SIGALGS:
    case SSL_CTRL_SET_SIGALGS_LIST:
      return "SSL_CTX_set1_sigalgs";
    case SSL_CTRL_SET_CLIENT_SIGALGS:
    case SSL_CTRL_SET_CLIENT_SIGALGS_LIST:
      return "SSL_CTX_set1_client_sigalgs";
    case SSL_CTRL_SET_MAX_SEND_FRAGMENT:
      return "SSL_CTX_set_max_send_fragment";
    default:
      return NULL;
  }
}

long
SSL_CTX_ctrl(SSL_CTX *context, int command, long number, void *pointer)
{
  const char *unsupported = unsupported_control(command);
  if (unsupported && !tunic_guard_context(context, true, unsupported))
    return 0;
  const long result = REAL(SSL_CTX_ctrl)(context, command, number, pointer);
  if (!context || result <= 0)
    return result;
  if (command == SSL_CTRL_SET_TLSEXT_SERVERNAME_ARG)
    settings_of(context)->name_arg = pointer;
  if (command == SSL_CTRL_SET_MSG_CALLBACK_ARG)
    settings_of(context)->message_arg = pointer;
  return result;
}

void
SSL_CONF_CTX_set_ssl_ctx(SSL_CONF_CTX *commands, SSL_CTX *context)
{
  configured = context;
  REAL(SSL_CONF_CTX_set_ssl_ctx)(commands, context);
}

/* The real one changes the context without passing through us. */
int
SSL_CONF_cmd(SSL_CONF_CTX *commands, const char *name, const char *value)
{
  static const char *const unsupported[] = {
      "SSL_CONF_cmd SignatureAlgorithms", "SSL_CONF_cmd RecordPadding",
      "SSL_CONF_cmd ClientSignatureAlgorithms", "SSL_CONF_cmd ServerInfoFile"};
  const int result = REAL(SSL_CONF_cmd)(commands, name, value);
  if (result <= 0 || !configured)
    return result;
  for (size_t i = 0; i < sizeof(unsupported) / sizeof(*unsupported); ++i)
    if (!strcasecmp(name, strchr(unsupported[i], ' ') + 1) &&
        !tunic_guard_context(configured, true, unsupported[i]))
      return 0;
  return strcasecmp(name, "PrivateKey") ? result : note_key(configured, result);
}
