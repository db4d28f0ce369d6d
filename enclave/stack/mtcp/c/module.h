/* What the files of our mTCP module share. The linker sends mTCP's calls of X
 * to __wrap_X, where we define one, and __real_X is then mTCP's own. Only the
 * names that begin with tunic_mtcp_ are visible to Rust (see src/engine.rs). */

#ifndef TUNIC_MTCP_MODULE_H
#define TUNIC_MTCP_MODULE_H

#include <errno.h>
#include <stdbool.h>
#include <sys/param.h>

/* These come from MTCP_DIR. */
#include <mtcp.h>
#include <tcp_in.h>
#include <tcp_out.h>
#include <timer.h>

#define MAX_MTU 1500
/* Connections in any state, of which so many may be half open. */
#define MAX_FLOWS 16384
#define MAX_HALF_OPEN 1024
#define MAX_LISTENERS 256
/* Bytes in a connection's buffer, in each direction. */
#define BUFFER_SIZE 65536

/* Times are mTCP's: milliseconds, which wrap around. */
#define HALF_OPEN_TIME 10000
#define ORPHAN_TIME 60000

typedef struct {
  uint8_t key[16];
  uint64_t (*hash)(const uint8_t key[16], const void *bytes, size_t len);
  /* In network order, as are all addresses and ports in this module. */
  uint32_t address;
  uint16_t mtu;
} settings_t;

typedef struct {
  uint64_t connections;
  uint64_t buffer_bytes;
  uint64_t dropped_packets;
  uint64_t retransmissions;
} totals_t;

/* mTCP's record of a connection, and what we add to it. */
typedef struct flow_t {
  tcp_stream stream;
  /* The queue in which it waits to be destroyed at `expiry`, if any. */
  struct flow_queue_t *queue;
  TAILQ_ENTRY(flow_t) link;
  uint32_t expiry;
  uint32_t highest_sent;
  bool has_stood;
} flow_t;

#define FLOW(stream) ((flow_t *)(stream))

extern settings_t settings;
extern totals_t totals;
extern uint32_t now;
extern mctx_t context;
extern mtcp_manager_t manager;

/* thread.c */
void thread_resume(void);
void thread_pause(void);

/* link.c */
extern io_module_func link_module;
void link_note_call(void);
void link_finish_calls(void);
void link_clear(void);

/* flows.c */
tcp_stream *flows_find(uint32_t address, uint16_t port, uint16_t own_port);
void flows_establish(tcp_stream *stream);
void flows_orphan(tcp_stream *stream);
void flows_abort(tcp_stream *stream);
void flows_expire(bool all);
uint32_t flows_timeout(void);

/* timers.c */
void timers_start(void);
void timers_follow_clock(void);
uint32_t timers_timeout(void);

/* sockets.c */
bool sockets_start(void);

#endif
