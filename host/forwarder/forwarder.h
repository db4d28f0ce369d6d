/* The attached nodes, and the moving of their packets.
 *
 * One thread runs the rounds. Another serves the control socket, so that
 * nothing a caller does there can hold packets up. Each function here takes
 * the lock between the two. */

#pragma once

#include <pthread.h>

#include "neighbour.h"
#include "nic.h"
#include "options.h"
#include "rings.h"

enum direction { IN, OUT, DIRECTIONS };

/* Why a packet to or from a node was dropped. */
enum node_drop { STRANGER, RING_FULL, BAD_LENGTH, BAD_COUNTER, NODE_DROPS };

/* Why a frame reached no node. */
enum wire_drop { FOREIGN, FRAGMENT, MALFORMED, NO_NODE, MISSED, WIRE_DROPS };

struct node {
  uint16_t port;
  struct endpoint gateway;
  struct neighbour next_hop;
  struct rings rings;
  uint64_t packets[DIRECTIONS], bytes[DIRECTIONS];
  uint64_t dropped[NODE_DROPS], wakeups;
};

struct state {
  struct node nodes[MAX_NODES];
  size_t node_count;
  uint64_t dropped[WIRE_DROPS];
  bool is_link_up;
};

struct forwarder {
  pthread_mutex_t lock;
  struct nic nic;
  struct station own;
  /* The UDP socket that wakes enclaves. */
  int bell;
  /* The index of the node that may send first. */
  size_t turn;
  struct state state;
};

struct round {
  size_t packets;
  /* Whether more may be waiting. */
  bool is_unfinished;
};

enum addition { ADDED, PORT_TAKEN, TOO_MANY };

/* Exits if it cannot. */
void forwarder_open(struct forwarder *forwarder, const struct options *options);
/* Keeps the lock, so the process must end. */
void forwarder_close(struct forwarder *forwarder);

/* Moves a bounded batch in each direction. `now` is in microseconds. */
struct round forwarder_round(struct forwarder *forwarder, uint64_t now);

/* An added node's rings are the forwarder's, until its removal closes them. */
enum addition forwarder_add(struct forwarder *forwarder,
                            const struct node *node);
void forwarder_remove(struct forwarder *forwarder, uint16_t port);

void forwarder_copy_state(struct forwarder *forwarder, struct state *copy);
