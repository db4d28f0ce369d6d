/* Chooses the group for the key exchange as OpenSSL would. rustls has a ranking
 * of its own, so the enclave is told of this one alone. */

#include "libssl.h"

#define X25519 29
#define P_256 23
#define P_384 24

/* As SSL_get1_groups() reports it. */
int
nid_of_group(size_t group)
{
  static const int nids[] = {
      [P_256] = NID_X9_62_prime256v1,
      [P_384] = NID_secp384r1,
      [25] = NID_secp521r1,
      [X25519] = NID_X25519,
      [30] = NID_X448,
      [256] = NID_ffdhe2048,
      [257] = NID_ffdhe3072,
      [258] = NID_ffdhe4096,
      [259] = NID_ffdhe6144,
      [260] = NID_ffdhe8192,
  };
  const bool is_known = group < sizeof(nids) / sizeof(*nids) && nids[group];
  return is_known ? nids[group] : TLSEXT_nid_unknown | (int)group;
}

static void
ignore(const SSL *ssl, int event, int value)
{
  (void)ssl, (void)event, (void)value;
}

/* libssl has no getter for a context's groups, which also openssl.cnf can set.
 * A client on that context lists them in its ClientHello. Returns those that
 * the enclave has, a byte each, with the first one lowest. */
static uint32_t
find_groups(SSL_CTX *context)
{
  SSL *client = SSL_new(context);
  BIO *wire = BIO_new(BIO_s_mem());
  struct connection parsed = {0};
  struct span hello = {0}, head, body, list = {0};
  ERR_set_mark();
  if (client && wire && REAL(SSL_set_ssl_method)(client, TLS_client_method())) {
    SSL_set_info_callback(client, ignore);
    REAL(SSL_set_msg_callback)(client, NULL);
    SSL_clear_options(client, SSL_OP_NO_SSL_MASK);
    SSL_set_max_proto_version(client, TLS1_3_VERSION);
    SSL_set_ciphersuites(client, "TLS_AES_256_GCM_SHA384");
    BIO_up_ref(wire);
    SSL_set0_wbio(client, wire);
    REAL(SSL_connect)(client);
    hello.len = (size_t)BIO_get_mem_data(wire, &hello.data);
  }
  ERR_pop_to_mark();
  if (take(&hello, SSL3_RT_HEADER_LENGTH + 1, &head) &&
      take_field(&hello, 3, &body) && parse_hello(&parsed, body))
    extension_list(&parsed, TLSEXT_TYPE_supported_groups, 2, &list);
  uint32_t groups = 0;
  for (size_t group, shift = 0; shift < 32 && take_number(&list, 2, &group);)
    if (group == X25519 || group == P_256 || group == P_384) {
      groups |= (uint32_t)group << shift;
      shift += 8;
    }
  free(parsed.name);
  BIO_free(wire);
  SSL_free(client);
  return groups;
}

static bool
is_among(uint32_t groups, size_t group)
{
  while (groups && (groups & 0xff) != group)
    groups >>= 8;
  return groups;
}

/* Without one in common, it is one for the enclave to fail with. */
size_t
choose_group(const struct connection *connection)
{
  /* As in OpenSSL, SNI does not change them. */
  struct settings *settings = settings_of(connection->first);
  if (!settings->groups)
    settings->groups = find_groups(connection->first);
  const uint32_t ours = settings->groups;
  struct span offered, rest, share;
  size_t group;
  extension_list(connection, TLSEXT_TYPE_supported_groups, 2, &offered);

  if (connection->version == TLS1_3_VERSION) {
    extension_list(connection, TLSEXT_TYPE_key_share, 2, &rest);
    while (take_number(&rest, 2, &group) && take_field(&rest, 2, &share))
      if (is_among(ours, group))
        return group;
  } else if (!(SSL_get_options(connection->ssl) &
               SSL_OP_CIPHER_SERVER_PREFERENCE)) {
    for (rest = offered; take_number(&rest, 2, &group);)
      if (is_among(ours, group))
        return group;
  }
  for (uint32_t left = ours; left; left >>= 8)
    if (has_number(offered, left & 0xff))
      return left & 0xff;
  return ours & 0xff;
}
