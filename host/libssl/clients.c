/* Judges a client's certificates with the server's CAs and callbacks. */

#include "libssl.h"

static uint8_t
alert_for(long error)
{
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CRL_HAS_EXPIRED:
      return SSL_AD_CERTIFICATE_EXPIRED;
    case X509_V_ERR_CERT_REVOKED:
      return SSL_AD_CERTIFICATE_REVOKED;
    case X509_V_ERR_INVALID_PURPOSE:
      return SSL_AD_UNSUPPORTED_CERTIFICATE;
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
    case X509_V_ERR_CRL_SIGNATURE_FAILURE:
      return SSL_AD_DECRYPT_ERROR;
    case X509_V_ERR_CERT_CHAIN_TOO_LONG:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_INVALID_CA:
    case X509_V_ERR_PATH_LENGTH_EXCEEDED:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_CRL:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
      return SSL_AD_UNKNOWN_CA;
    default:
      return SSL_AD_BAD_CERTIFICATE;
  }
}

/* NULL unless it has a certificate, and all of them parse. */
static STACK_OF(X509) * decode(struct span list)
{
  STACK_OF(X509) *chain = sk_X509_new_null();
  do {
    struct span der;
    X509 *certificate = NULL;
    if (chain && take_field(&list, 4, &der))
      certificate = d2i_X509(NULL, &der.data, (long)der.len);
    if (!certificate || !sk_X509_push(chain, certificate)) {
      X509_free(certificate);
      sk_X509_pop_free(chain, X509_free);
      return NULL;
    }
  } while (list.len);
  return chain;
}

static bool
verify(struct connection *connection, X509_STORE_CTX *check,
       STACK_OF(X509) * chain)
{
  SSL *ssl = connection->ssl;
  SSL_CTX *context = SSL_get_SSL_CTX(ssl);
  X509_STORE *store = NULL;
  SSL_get0_verify_cert_store(ssl, &store);
  if (!X509_STORE_CTX_init(check,
                           store ? store : SSL_CTX_get_cert_store(context),
                           sk_X509_value(chain, 0), chain) ||
      !X509_STORE_CTX_set_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx(),
                                  ssl))
    return false;
  X509_VERIFY_PARAM *terms = X509_STORE_CTX_get0_param(check);
  X509_VERIFY_PARAM_set_auth_level(terms, SSL_get_security_level(ssl));
  if (!X509_STORE_CTX_set_default(check, "ssl_client") ||
      !X509_VERIFY_PARAM_set1(terms, SSL_get0_param(ssl)))
    return false;
  if (SSL_get_verify_callback(ssl))
    X509_STORE_CTX_set_verify_cb(check, SSL_get_verify_callback(ssl));

  const struct settings *settings = settings_of(context);
  const int result = settings->on_chain
                         ? settings->on_chain(check, settings->chain_arg)
                         : X509_verify_cert(check);
  SSL_set_verify_result(ssl, X509_STORE_CTX_get_error(check));
  connection->verified = X509_STORE_CTX_get1_chain(check);
  return result > 0;
}

/* Returns 0 if the server accepts them, or else the alert for the client. */
uint8_t
judge_client(struct connection *connection, struct span list)
{
  STACK_OF(X509) *chain = connection->peer ? NULL : decode(list);
  X509_STORE_CTX *check = X509_STORE_CTX_new();
  ERR_set_mark();
  const bool is_accepted = chain && check && verify(connection, check, chain);
  ERR_pop_to_mark();
  X509_STORE_CTX_free(check);
  if (!is_accepted) {
    sk_X509_pop_free(chain, X509_free);
    ERR_raise(ERR_LIB_SSL, SSL_R_CERTIFICATE_VERIFY_FAILED);
    return alert_for(SSL_get_verify_result(connection->ssl));
  }
  connection->peer = sk_X509_shift(chain);
  connection->peer_issuers = chain;
  return 0;
}
