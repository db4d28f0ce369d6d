/* What the files of the drop-in libssl share. enclave/tls/README.md has the
 * design. */

#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The real libssl's function, also where we define or guard that name. */
#define REAL(name)                                                             \
  (__extension__({                                                             \
    extern __typeof__(name) *tunic_real_##name;                                \
    tunic_real_##name;                                                         \
  }))

/* bytes.c */

/* Bytes that belong to somebody else. */
struct span {
  const uint8_t *data;
  size_t len;
};

/* The bytes from `start` to `end` of `room`. An empty one holds no memory. */
struct buffer {
  uint8_t *data;
  size_t start, end, room;
  /* Something did not fit, so the content is worthless. */
  bool is_spoilt;
};

bool take(struct span *from, size_t len, struct span *taken);
bool take_number(struct span *from, size_t width, size_t *number);
bool take_field(struct span *from, size_t width, struct span *field);
struct span content(const struct buffer *buffer);
uint8_t *extend(struct buffer *buffer, size_t len);
void put(struct buffer *buffer, const void *bytes, size_t len);
void put_number(struct buffer *buffer, size_t width, size_t number);
size_t begin_field(struct buffer *buffer);
void end_field(struct buffer *buffer, size_t begun);
void put_field(struct buffer *buffer, struct span field);
void consume(struct buffer *buffer, size_t len);
void clear(struct buffer *buffer);

/* context.c */

/* What a context has been given, and the real libssl has no getter for. */
struct settings {
  SSL_client_hello_cb_fn on_hello;
  int (*on_name)(SSL *, int *, void *);
  int (*on_certificate)(SSL *, void *);
  SSL_CTX_alpn_select_cb_func on_protocols;
  int (*on_chain)(X509_STORE_CTX *, void *);
  void (*on_message)(int, int, int, const void *, size_t, SSL *, void *);
  void *hello_arg, *name_arg, *certificate_arg, *protocols_arg, *chain_arg,
      *message_arg;
  bool has_node, offers_npn;
  /* For groups.c. */
  _Atomic uint32_t groups;
  /* A call that rules out a node's key. */
  const char *unsupported;
};

struct settings *settings_of(const SSL_CTX *context);

/* node.c: the numbers are those of enclave/tls/src/wire.rs. */

enum request { OPEN = 1, RECEIVE, SEND, CLOSE, FORGET };
enum state { HANDSHAKING, ESTABLISHED, CLOSED, FAILED, ASKING };
enum flag {
  TLS_1_2 = 1,
  TLS_1_3 = 2,
  SERVER_ORDER = 4,
  TICKETS = 8,
  CACHE = 16,
  ASK_CERTIFICATE = 32,
  NEED_CERTIFICATE = 64,
};

struct reply {
  size_t state, is_resumed, alert, version, suite, group;
  struct span note, plaintext, records;
};

/* A connection's place in an enclave. */
struct remote {
  struct lane *lane;
  uint32_t generation, id;
};

struct connection;
struct node *node_of(EVP_PKEY *key);
struct node *node_named(struct span protocols);
bool call(struct connection *connection, enum request request,
          struct span payload);
void forget(struct remote *remote);

/* connection.c */

enum phase {
  READING_HELLO,
  /* The server's callbacks run, and may suspend the handshake. */
  AT_HELLO,
  AT_NAME,
  AT_CERTIFICATE,
  /* The key is a node's. */
  IN_HANDSHAKE,
  IN_USE,
  BROKEN,
  /* The key is an ordinary one, and the real libssl has the connection. */
  ORDINARY,
};

struct connection {
  SSL *ssl;
  /* The context that it had before SNI. NULL until a server's handshake. */
  SSL_CTX *first;
  enum phase phase;
  const char *unsupported;
  /* As SSL_want() says it. */
  int want;

  /* From the peer. The first `whole` bytes are whole records. */
  struct buffer in;
  size_t whole;
  struct buffer plaintext, out;
  /* How much of the present SSL_write() is in `out` or has been sent. */
  size_t sealed;
  bool has_output, is_unflushed, is_closing, has_peer_closed;
  /* In front of the server's BIO, if the connection is ordinary. */
  BIO *replay;

  struct buffer hello;
  struct span suites, extensions;
  char *name;
  uint8_t protocol[255], protocol_len;
  uint8_t session_id[SSL_MAX_SSL_SESSION_ID_LENGTH], session_id_len;
  /* The flags of the versions that the server allows. */
  unsigned versions;
  /* The settings behind those, which SNI may change, but too late. */
  uint64_t options_against;
  long least_version, most_version;

  struct node *node;
  struct remote remote;
  bool is_for_verifier, is_established, is_resumed, owes_handshake;
  int version, group;
  const SSL_CIPHER *cipher;
  X509 *peer;
  STACK_OF(X509) * peer_issuers, *verified;
  SSL_SESSION *session;
};

struct connection *connection_of(const SSL *ssl);
struct connection *ensure_connection(SSL *ssl);
struct connection *taken_over(const SSL *ssl);
struct connection *in_enclave(const SSL *ssl);
void complain(int reason, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
int refuse(const char *name);
int withhold(const char *name);
bool tunic_guard_connection(SSL *ssl, uintptr_t value, const char *name);
int fail(struct connection *connection, int alert, int reason);

/* hello.c */

bool parse_hello(struct connection *connection, struct span body);
int read_hello(struct connection *connection);
bool find_extension(const struct connection *connection, size_t type,
                    struct span *body);
bool extension_list(const struct connection *connection, size_t type,
                    size_t width, struct span *list);
bool has_number(struct span numbers, size_t wanted);
bool has_protocol(struct span protocols, struct span wanted);

/* groups.c */

size_t choose_group(const struct connection *connection);
int nid_of_group(size_t group);

/* handshake.c, wishes.c, clients.c */

struct connection *after_handshake(SSL *ssl, int *result);
bool put_wishes(struct connection *connection, struct buffer *request);
uint8_t judge_client(struct connection *connection, struct span chain);

/* records.c */

int read_records(struct connection *connection);
bool pass_records(struct connection *connection);
bool take_reply(struct connection *connection, const struct reply *reply);
int flush(struct connection *connection);
int flush_through(struct connection *connection);

/* ordinary.c */

bool hand_back(struct connection *connection);
