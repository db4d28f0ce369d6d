/**
 * \file link.h
 * \brief The ATTEST cell, and what we remember of a link. The exchange is
 * described in docs/formats.md.
 **/

#ifndef TUNIC_LINK_H
#define TUNIC_LINK_H

#include "module.h"

/** A variable-length cell whose first byte is a tunic_message_t. */
#define CELL_ATTEST 200

typedef enum tunic_message_t {
  ATTEST_ASK = 1,
  ATTEST_RELAY_EVIDENCE = 2,
  ATTEST_CLIENT_EVIDENCE = 3,
  ATTEST_DECLINE = 4,
  ATTEST_ASK_TRAFFIC = 5,
  ATTEST_TRAFFIC = 6,
} tunic_message_t;

typedef struct tunic_link_t {
  /** tor's handshake is over, and the link waits for our verdict to open. */
  bool held;
  /** Later cells wait while a worker checks the peer's evidence. */
  bool paused;
  /** The peer has sent evidence, or declined. It may do so once. */
  bool answered;
  bool attested;

  /** The peer, as tor authenticated it. */
  tunic_subject_t peer;
  tunic_evidence_t *evidence;
  tunic_job_t *job;
  /** Closes a link that is held for too long. */
  struct mainloop_event_t *deadline;

  /** When we asked for the peer's byte counter; 0 if we await no answer. */
  uint64_t traffic_asked_msec;
} tunic_link_t;

/* link_send.c */
void tunic_link_send(or_connection_t *conn, tunic_message_t message,
                     const void *body, size_t len);
bool tunic_link_get_exporter(or_connection_t *conn, uint8_t out[32]);
void tunic_link_send_relay_evidence(or_connection_t *conn);
void tunic_link_send_client_evidence(or_connection_t *conn);

#endif /* !defined(TUNIC_LINK_H) */
