/* Finds the node behind a key's placeholder, and puts requests to its enclave.
 *
 * A lane is a socket to one of the enclave's threads. A process has one for
 * each of its threads, up to the number of CPUs. A connection stays with the
 * lane on which it began, and is lost with it. The next one opens the lane
 * anew, which is how a server outlives a restart of the node.
 * host/tunic/src/node/door.rs is the other side of open_lane(). */

#include "libssl.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/hmac.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MARK "TunicKey"
#define MARK_LEN (sizeof(MARK) - 1)
#define NUMBER_LEN 32
#define DIGEST_LEN 32
#define MAX_LANES 64
/* A worker waits so long for a node that hangs, and then not for as long. */
#define PATIENCE_SECONDS 5
#define HEAD_LEN 21
#define REPLY_ROOM (72 << 10)
#define MAX_REPLY_LEN (1 << 20)
/* Requests to forget travel with the next request, or once they are this. */
#define MAX_FORGOTTEN_LEN 512

struct lane {
  /* Held from a request to its reply. */
  pthread_mutex_t turn;
  int fd;
  uint32_t last_id;
  struct buffer request, reply;
  /* Held only for a moment, so that SSL_free() never waits for the enclave. */
  pthread_mutex_t books;
  uint32_t generation;
  struct buffer forgotten;
};

struct node {
  struct node *next;
  /* As evidence names the key. */
  char name[2 * DIGEST_LEN + 1];
  uint8_t token[NUMBER_LEN - MARK_LEN];
  _Atomic time_t hung_at;
  struct lane lanes[MAX_LANES];
};

/* Nodes are few, and never freed. */
static struct node *nodes;
static pthread_mutex_t nodes_lock = PTHREAD_MUTEX_INITIALIZER;
static int key_slot;
static unsigned lane_count;
static atomic_uint threads;

/* The caller has its turn. */
static void
drop_lane(struct lane *lane)
{
  pthread_mutex_lock(&lane->books);
  ++lane->generation;
  clear(&lane->forgotten);
  pthread_mutex_unlock(&lane->books);
  if (lane->fd >= 0)
    close(lane->fd);
  lane->fd = -1;
}

static void
lock_nodes(void)
{
  pthread_mutex_lock(&nodes_lock);
}

static void
unlock_nodes(void)
{
  pthread_mutex_unlock(&nodes_lock);
}

/* A child must not speak on its parent's sockets. Another thread may have been
 * changing the buffers, so they are left behind. */
static void
after_fork(void)
{
  for (struct node *node = nodes; node; node = node->next)
    for (struct lane *it = node->lanes; it < node->lanes + lane_count; ++it) {
      *it = (struct lane){.fd = it->fd, .generation = it->generation};
      drop_lane(it);
    }
  unlock_nodes();
}

__attribute__((constructor)) static void
prepare(void)
{
  const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
  lane_count = cpus < 1 ? 1 : cpus > MAX_LANES ? MAX_LANES : (unsigned)cpus;
  key_slot = EVP_PKEY_get_ex_new_index(0, NULL, NULL, NULL, NULL);
  pthread_atfork(lock_nodes, unlock_nodes, after_fork);
}

/* Fills in the name and the token, if `key` is a placeholder. */
static bool
read_placeholder(EVP_PKEY *key, struct node *node)
{
  uint8_t number[NUMBER_LEN], digest[DIGEST_LEN], *public = NULL;
  BIGNUM *private = NULL;
  int len;
  ERR_set_mark();
  const bool is_placeholder =
      EVP_PKEY_is_a(key, "EC") &&
      EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_PRIV_KEY, &private) &&
      BN_bn2binpad(private, number, NUMBER_LEN) == NUMBER_LEN &&
      !memcmp(number, MARK, MARK_LEN) && (len = i2d_PUBKEY(key, &public)) > 0 &&
      SHA256(public, (size_t)len, digest);
  ERR_pop_to_mark();
  if (is_placeholder) {
    memcpy(node->token, number + MARK_LEN, sizeof(node->token));
    for (size_t i = 0; i < DIGEST_LEN; ++i)
      sprintf(node->name + 2 * i, "%02x", digest[i]);
  }
  OPENSSL_cleanse(number, sizeof(number));
  BN_clear_free(private);
  OPENSSL_free(public);
  return is_placeholder;
}

static struct node *
find_or_add(EVP_PKEY *key)
{
  struct node *new = calloc(1, sizeof(*new)), **place = &nodes;
  if (!new || !read_placeholder(key, new)) {
    free(new);
    return NULL;
  }
  for (; *place; place = &(*place)->next)
    if (!strcmp((*place)->name, new->name) &&
        !CRYPTO_memcmp((*place)->token, new->token, sizeof(new->token))) {
      free(new);
      return *place;
    }
  for (size_t i = 0; i < MAX_LANES; ++i)
    new->lanes[i].fd = -1;
  return *place = new;
}

/* NULL for an ordinary key, or for none. */
struct node *
node_of(EVP_PKEY *key)
{
  static char ordinary;
  if (!key)
    return NULL;
  lock_nodes();
  void *known = EVP_PKEY_get_ex_data(key, key_slot);
  if (!known) {
    known = find_or_add(key);
    EVP_PKEY_set_ex_data(key, key_slot, known ? known : &ordinary);
  }
  unlock_nodes();
  return known == &ordinary ? NULL : known;
}

/* The node that a verifier names among its ALPN `protocols`. A scanner that
 * does not know a key is shown none. */
struct node *
node_named(struct span protocols)
{
  lock_nodes();
  struct node *found = NULL;
  for (struct node *node = nodes; node; node = node->next) {
    char name[128];
    const int len = snprintf(name, sizeof(name), "tunic-key:%s", node->name);
    if (has_protocol(protocols, (struct span){(uint8_t *)name, (size_t)len}))
      found = node;
  }
  unlock_nodes();
  return found;
}

static bool
be_patient(int fd)
{
  const struct timeval limit = {.tv_sec = PATIENCE_SECONDS};
  return !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) &&
         !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

static bool
send_both(int fd, struct span first, struct span second)
{
  while (first.len || second.len) {
    struct iovec parts[] = {{(void *)first.data, first.len},
                            {(void *)second.data, second.len}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    const ssize_t sent =
        TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL));
    if (sent <= 0)
      return false;
    struct span done;
    take(&first, (size_t)sent < first.len ? (size_t)sent : first.len, &done);
    take(&second, (size_t)sent - done.len, &done);
  }
  return true;
}

static bool
prove(const struct node *node, char side, uid_t owner, uint8_t *proof)
{
  struct buffer message = {0};
  put(&message, &side, 1);
  put_number(&message, 4, geteuid());
  put_number(&message, 4, owner);
  const bool is_made =
      !message.is_spoilt && HMAC(EVP_sha256(), node->token, sizeof(node->token),
                                 message.data, message.end, proof, NULL);
  clear(&message);
  return is_made;
}

/* Returns the descriptor that comes through `door`, or -1. */
static int
knock(const struct node *node, int door)
{
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  const int name_len =
      snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
               "tunic-tls-1-%s", node->name);
  const socklen_t address_len =
      offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)name_len;
  struct ucred owner;
  uint8_t ours[DIGEST_LEN], theirs[DIGEST_LEN], said[DIGEST_LEN];
  if (!be_patient(door) ||
      TEMP_FAILURE_RETRY(connect(door, &address, address_len)) ||
      getsockopt(door, SOL_SOCKET, SO_PEERCRED, &owner,
                 &(socklen_t){sizeof(owner)}) ||
      !prove(node, 'S', owner.uid, ours) ||
      !prove(node, 'N', owner.uid, theirs) ||
      !send_both(door, (struct span){ours, sizeof(ours)}, (struct span){0}))
    return -1;

  union {
    struct cmsghdr head;
    char room[CMSG_SPACE(sizeof(int))];
  } control = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){said, sizeof(said)},
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t len =
      TEMP_FAILURE_RETRY(recvmsg(door, &message, MSG_CMSG_CLOEXEC));
  if (len < 0)
    return -1;
  int fd = -1;
  if (control.head.cmsg_type == SCM_RIGHTS &&
      control.head.cmsg_len == CMSG_LEN(sizeof(fd)))
    memcpy(&fd, CMSG_DATA(&control.head), sizeof(fd));
  if (fd >= 0 && len == sizeof(said) &&
      !CRYPTO_memcmp(said, theirs, sizeof(said)) && be_patient(fd))
    return fd;
  if (fd >= 0)
    close(fd);
  errno = EACCES;
  return -1;
}

static bool
open_lane(const struct node *node, struct lane *lane)
{
  const int door = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (door < 0)
    return false;
  lane->fd = knock(node, door);
  const int cause = errno;
  close(door);
  errno = cause;
  return lane->fd >= 0;
}

/* Reads until the lane's buffer has `len` bytes. */
static bool
receive(struct lane *lane, size_t len)
{
  struct buffer *buffer = &lane->reply;
  const size_t had = buffer->end, room = len > REPLY_ROOM ? len : REPLY_ROOM;
  errno = EMSGSIZE;
  if (len > MAX_REPLY_LEN || (room > had && !extend(buffer, room - had)))
    return false;
  for (buffer->end = had; buffer->end < len;) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        recv(lane->fd, buffer->data + buffer->end, room - buffer->end, 0));
    if (got == 0)
      errno = ECONNRESET;
    if (got <= 0)
      return false;
    buffer->end += (size_t)got;
  }
  return true;
}

static bool
receive_reply(struct lane *lane, struct reply *reply)
{
  lane->reply.end = 0;
  if (!receive(lane, HEAD_LEN))
    return false;
  struct span rest = content(&lane->reply), head;
  size_t note, plaintext, records;
  take_number(&rest, 1, &reply->state);
  take_number(&rest, 1, &reply->is_resumed);
  take_number(&rest, 1, &reply->alert);
  take_number(&rest, 2, &reply->version);
  take_number(&rest, 2, &reply->suite);
  take_number(&rest, 2, &reply->group);
  take_number(&rest, 4, &note);
  take_number(&rest, 4, &plaintext);
  take_number(&rest, 4, &records);
  if (!receive(lane, HEAD_LEN + note + plaintext + records))
    return false;
  rest = content(&lane->reply);
  return take(&rest, HEAD_LEN, &head) && take(&rest, note, &reply->note) &&
         take(&rest, plaintext, &reply->plaintext) &&
         take(&rest, records, &reply->records);
}

static void
put_head(struct buffer *buffer, enum request request, uint32_t id, size_t len)
{
  put_number(buffer, 4, 5 + len);
  put_number(buffer, 1, request);
  put_number(buffer, 4, id);
}

/* Begins the lane's next message with the requests that have waited. */
static void
take_forgotten(struct lane *lane)
{
  lane->request.end = 0;
  pthread_mutex_lock(&lane->books);
  if (!lane->forgotten.is_spoilt)
    put(&lane->request, lane->forgotten.data, lane->forgotten.end);
  lane->forgotten.end = 0;
  lane->forgotten.is_spoilt = false;
  pthread_mutex_unlock(&lane->books);
}

/* The caller has its turn. Drops the lane on failure, and leaves errno. */
static bool
exchange(struct connection *connection, enum request request,
         struct span payload, struct reply *reply)
{
  struct lane *lane = connection->remote.lane;
  take_forgotten(lane);
  put_head(&lane->request, request, connection->remote.id, payload.len);
  bool is_well = !lane->request.is_spoilt &&
                 send_both(lane->fd, content(&lane->request), payload) &&
                 receive_reply(lane, reply);
  while (is_well && reply->state == ASKING) {
    const uint8_t verdict = judge_client(connection, reply->note);
    is_well =
        send_both(lane->fd, (struct span){&verdict, 1}, (struct span){0}) &&
        receive_reply(lane, reply);
  }
  if (!is_well) {
    const int cause = errno;
    clear(&lane->request);
    drop_lane(lane);
    errno = cause;
  }
  return is_well;
}

/* A lane from before a restart of the node fails once, and is opened anew. */
static bool
begin(struct connection *connection, struct span payload, struct reply *reply)
{
  struct remote *remote = &connection->remote;
  for (bool is_new = false; !is_new;) {
    is_new = remote->lane->fd < 0;
    errno = ETIMEDOUT;
    if (labs(time(NULL) - connection->node->hung_at) < PATIENCE_SECONDS ||
        (is_new && !open_lane(connection->node, remote->lane)))
      return false;
    remote->generation = remote->lane->generation;
    remote->id = ++remote->lane->last_id;
    if (exchange(connection, OPEN, payload, reply))
      return true;
    is_new |= errno == EAGAIN;
  }
  return false;
}

/* Puts a request to the enclave, and has take_reply() act on the reply. After
 * a failure, the error is queued. */
bool
call(struct connection *connection, enum request request, struct span payload)
{
  static _Thread_local unsigned thread;
  struct node *node = connection->node;
  if (!thread)
    thread = ++threads;
  if (request == OPEN)
    connection->remote.lane = &node->lanes[thread % lane_count];
  struct lane *lane = connection->remote.lane;
  struct reply reply;

  pthread_mutex_lock(&lane->turn);
  errno = ECONNRESET;
  const bool is_answered =
      request == OPEN ? begin(connection, payload, &reply)
                      : connection->remote.generation == lane->generation &&
                            exchange(connection, request, payload, &reply);
  const int cause = errno;
  if (!is_answered && cause == EAGAIN)
    node->hung_at = time(NULL);
  const bool is_well = is_answered && take_reply(connection, &reply);
  pthread_mutex_unlock(&lane->turn);

  if (!is_answered)
    complain(ERR_R_SYS_LIB,
             "the node with the TLS key %.16s does not answer (%s); "
             "`tunic status` says whether it runs",
             node->name, strerror(cause == EAGAIN ? ETIMEDOUT : cause));
  errno = 0;
  return is_well;
}

/* Has the enclave drop a connection, soon. */
void
forget(struct remote *remote)
{
  struct lane *lane = remote->lane;
  if (!lane)
    return;
  remote->lane = NULL;
  pthread_mutex_lock(&lane->books);
  if (remote->id && remote->generation == lane->generation)
    put_head(&lane->forgotten, FORGET, remote->id, 0);
  const bool is_due = lane->forgotten.end >= MAX_FORGOTTEN_LEN;
  pthread_mutex_unlock(&lane->books);

  if (is_due && !pthread_mutex_trylock(&lane->turn)) {
    take_forgotten(lane);
    if (!send_both(lane->fd, content(&lane->request), (struct span){0}))
      drop_lane(lane);
    pthread_mutex_unlock(&lane->turn);
  }
}
