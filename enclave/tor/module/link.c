/**
 * \file link.c
 * \brief The attestation handshake on a link.
 *
 * The peer is a stranger, and the host sits in the middle.
 *
 *  - Relayed evidence fails: a relay's must name the keys that tor's handshake
 *    tied to this TLS session, and a client signs the session's exporter value
 *    with a quoted key.
 *  - No circuit cell overtakes the verdict: evidence precedes them on the
 *    wire, and we read no further while a worker checks it.
 *  - A flood costs one check per link, as a second answer closes it.
 *  - A client shows its CPU only to a relay that it has verified.
 **/

#define CHANNEL_OBJECT_PRIVATE
#include "link.h"
#include "path.h"

#include "core/or/or_handshake_certs_st.h"
#include "core/or/or_handshake_state_st.h"
#include "feature/client/bridges.h"

#define ANSWER_TIMEOUT_SEC 20

static void judge(or_connection_t *conn);

/** Start the exchange on <b>conn</b>, whose peer tor has authenticated if it
 * ever will. */
static tunic_link_t *
link_new(or_connection_t *conn)
{
  tunic_link_t *link = conn->tunic_link = tor_malloc_zero(sizeof(*link));
  const or_handshake_state_t *state = conn->handshake_state;
  link->peer.kind = TUNIC_SUBJECT_CLIENT_LINK;
  if (state->authenticated)
    link->peer.kind = TUNIC_SUBJECT_RELAY_LINK;
  if (state->authenticated_rsa && state->authenticated_ed25519) {
    tunic_keys_t *keys = &link->peer.keys;
    keys->has_relay_keys = true;
    memcpy(keys->rsa_identity, state->authenticated_rsa_peer_id, DIGEST_LEN);
    memcpy(keys->ed25519_identity, state->authenticated_ed25519_peer_id.pubkey,
           ED25519_PUBKEY_LEN);
    memcpy(keys->signing_key, state->certs->ed_id_sign->signed_key.pubkey,
           ED25519_PUBKEY_LEN);
  }
  return link;
}

/** Release what we hold for <b>conn</b>. */
void
tunic_link_free(or_connection_t *conn)
{
  tunic_link_t *link = conn->tunic_link;
  if (!link)
    return;
  tunic_verify_cancel(link->job);
  tunic_evidence_free(link->evidence);
  mainloop_event_free(link->deadline);
  tor_free(conn->tunic_link);
}

/** Return true iff we judge the peer of <b>conn</b> as we do its descriptor,
 * whatever its root. */
static bool
leads_to_hop(const or_connection_t *conn)
{
  return conn->is_outgoing && tunic_path_goes_by_evidence() &&
         !server_mode(get_options()) && !tunic_options()->LinkSGXOnly;
}

/** Return true iff the peer of <b>conn</b> could be our attested guard. */
static bool
leads_to_guard(const or_connection_t *conn)
{
  const char *identity = conn->identity_digest;
  return tunic_path_requires(TUNIC_GUARD) &&
         (leads_to_hop(conn) ? tunic_hop_is_attested(node_get_by_id(identity))
                             : tunic_relay_has_flag(identity));
}

/** Return true iff our options allow no circuit on <b>conn</b> unless its
 * peer is attested. A peer that calls without a relay's identity is a client,
 * and may always build circuits. */
static bool
must_be_attested(const or_connection_t *conn)
{
  const tunic_options_t *options = tunic_options();
  if (!conn->is_outgoing)
    return options->LinkSGXOnly && !tor_digest_is_zero(conn->identity_digest);

  /* A bridge hides its CPU, unless it must show it to get the directory. */
  const bool exempt =
      !tunic_directory_is_private() &&
      addr_is_a_configured_bridge(&conn->base_.addr, conn->base_.port,
                                  conn->identity_digest);
  return (options->LinkSGXOnly && !exempt) || leads_to_guard(conn);
}

/** Return true iff the peer has proved to be the relay that tor knows. */
static bool
is_attested_relay(const or_connection_t *conn)
{
  return tunic_link_is_attested(conn) &&
         conn->tunic_link->peer.kind == TUNIC_SUBJECT_RELAY_LINK;
}

/** Open <b>conn</b> if it was held for our verdict. */
static void
release(or_connection_t *conn)
{
  tunic_link_t *link = conn->tunic_link;
  if (!link->held)
    return;
  link->held = false;
  mainloop_event_free(link->deadline);
  connection_or_set_state_open(conn);
}

/** Note that the peer is not attested, and close if it must be. */
static void
refuse(or_connection_t *conn, tunic_verdict_t verdict)
{
  tunic_link_t *link = conn->tunic_link;
  link->attested = false;
  tunic_metrics_count_link(false);
  if (link->peer.kind != TUNIC_SUBJECT_RELAY_LINK)
    tunic_log_refusal("a client's evidence", NULL, NULL, &verdict);
  else if (tunic_node_is_in_tunnel())
    tunic_log_refusal("a link", NULL, NULL, &verdict);
  else
    tunic_log_refusal("the link with", NULL, conn->identity_digest, &verdict);
  if (TO_CONN(conn)->marked_for_close)
    return;
  if (must_be_attested(conn))
    connection_or_close_for_error(conn, 0);
  else
    release(conn);
}

/** Note that the peer is attested on <b>cpu</b>, and open a held link. */
static void
accept_peer(or_connection_t *conn, tunic_name_t cpu)
{
  tunic_link_t *link = conn->tunic_link;
  if (link->attested)
    return;
  link->attested = true;
  tunic_metrics_count_link(true);

  if (conn->is_outgoing)
    tunic_sighting_note(conn->identity_digest, cpu);
  if (conn->is_outgoing && tunic_directory_is_private() &&
      !public_server_mode(get_options()))
    tunic_link_send_client_evidence(conn);
  release(conn);
  tunic_bandwidth_ask(conn);
}

static void
evidence_was_checked(void *arg)
{
  or_connection_t *conn = arg;
  tunic_link_t *link = conn->tunic_link;
  link->job = NULL;
  if (!TO_CONN(conn)->marked_for_close)
    judge(conn);
  if (link->job || !link->paused || TO_CONN(conn)->marked_for_close)
    return;
  link->paused = false;
  connection_start_reading(TO_CONN(conn));
  connection_or_process_inbuf(conn);
}

/** Act on the peer's evidence, or have a worker check it first. */
static void
judge(or_connection_t *conn)
{
  tunic_link_t *link = conn->tunic_link;
  if (!link->attested)
    tunic_clock_renew();
  tunic_subject_t peer = link->peer;
  if (peer.kind == TUNIC_SUBJECT_RELAY_LINK && leads_to_hop(conn))
    peer.kind = TUNIC_SUBJECT_HOP_LINK;
  const tunic_verdict_t verdict =
      tunic_trust_appraise(link->evidence, &peer, time(NULL));
  if (verdict.status == TUNIC_STATUS_ATTESTED)
    accept_peer(conn, verdict.cpu);
  else if (verdict.status == TUNIC_STATUS_REFUSED)
    refuse(conn, verdict);
  else if (!conn->is_outgoing && !link->attested && tunic_verify_is_busy())
    connection_or_close_for_error(conn, 0);
  else
    link->job = tunic_verify_later(link->evidence, evidence_was_checked, conn);
}

/** Handle the peer's one answer: evidence in <b>body</b>, or none. */
static void
handle_answer(or_connection_t *conn, tunic_message_t message,
              const uint8_t *body, size_t len)
{
  tunic_link_t *link = conn->tunic_link;
  link->answered = true;
  if (!tunic_trust_terms().generation)
    return;

  const bool from_client = link->peer.kind == TUNIC_SUBJECT_CLIENT_LINK;
  const size_t signature_len = from_client ? ED25519_SIG_LEN : 0;
  if (message == ATTEST_DECLINE)
    refuse(conn, tunic_verdict_on(TUNIC_OBJECTION_GIVES_NONE));
  else if (from_client != (message == ATTEST_CLIENT_EVIDENCE))
    refuse(conn, tunic_verdict_on(TUNIC_OBJECTION_WRONG_MESSAGE));
  else if (from_client && (len < signature_len ||
                           !tunic_link_get_exporter(conn, link->peer.exporter)))
    refuse(conn, tunic_verdict_on(TUNIC_OBJECTION_UNBOUND));
  else {
    memcpy(link->peer.signature, body, signature_len);
    link->evidence = tunic_evidence_from_cell(
        (tunic_bytes_t){body + signature_len, len - signature_len});
    judge(conn);
  }
  if (link->job) {
    link->paused = true;
    connection_stop_reading(TO_CONN(conn));
  }
}

/** Called before we send NETINFO. If we began the link, ask for evidence where
 * we need it or the consensus says that the peer has some. */
void
tunic_link_begin(or_connection_t *conn)
{
  if (!conn->is_outgoing || !tunic_trust_terms().generation)
    return;

  if (!must_be_attested(conn) && !tunic_relay_has_flag(conn->identity_digest) &&
      !tunic_sighting_is_wanted(conn->identity_digest))
    return;

  link_new(conn);
  tunic_link_send(conn, ATTEST_ASK, NULL, 0);
  if (public_server_mode(get_options()))
    tunic_link_send_relay_evidence(conn);
}

/** Handle <b>cell</b> and return true, or return false if plain tor's
 * treatment of an unknown cell is right for it. */
bool
tunic_link_handle_cell(or_connection_t *conn, const var_cell_t *cell)
{
  if (cell->command != CELL_ATTEST || !cell->payload_len)
    return false;
  const tunic_message_t message = cell->payload[0];
  const uint8_t *body = cell->payload + 1;
  const size_t len = cell->payload_len - 1;
  tunic_link_t *link = conn->tunic_link;

  if (!link) {
    const bool in_handshake =
        TO_CONN(conn)->state == OR_CONN_STATE_OR_HANDSHAKING_V3 &&
        conn->link_proto >= 3;
    if (message != ATTEST_ASK || conn->is_outgoing || !in_handshake ||
        !tunic_trust_terms().generation || !tunic_own_evidence_is_public())
      return false;
    link_new(conn);
    tunic_link_send_relay_evidence(conn);
    return true;
  }

  switch (message) {
    case ATTEST_ASK:
      connection_or_close_for_error(conn, 0);
      return true;
    case ATTEST_RELAY_EVIDENCE:
    case ATTEST_CLIENT_EVIDENCE:
    case ATTEST_DECLINE:
      if (link->answered)
        connection_or_close_for_error(conn, 0);
      else
        handle_answer(conn, message, body, len);
      return true;
    case ATTEST_ASK_TRAFFIC:
      tunic_bandwidth_answer(conn);
      return true;
    case ATTEST_TRAFFIC:
      tunic_bandwidth_record(conn, body, len);
      return true;
  }
  return false;
}

static void
answer_is_overdue(mainloop_event_t *event, void *conn)
{
  (void)event;
  refuse(conn, tunic_verdict_on(TUNIC_OBJECTION_SILENCE));
}

/** Return true iff we await an answer on <b>conn</b> for our vote. Once open,
 * the link could be closed as a duplicate before the answer arrives. */
static bool
awaits_sighting(const or_connection_t *conn)
{
  return conn->is_outgoing && conn->tunic_link && !conn->tunic_link->answered &&
         tunic_sighting_is_wanted(conn->identity_digest);
}

/** Called when tor's own handshake is over. Return true iff <b>conn</b> may
 * open now. Otherwise we close it, or open it later. */
bool
tunic_link_may_open(or_connection_t *conn)
{
  tunic_link_t *link = conn->tunic_link;
  if (!tunic_trust_terms().generation || is_attested_relay(conn) ||
      !(must_be_attested(conn) || awaits_sighting(conn)))
    return true;

  if (!link)
    link = link_new(conn);
  if (link->answered) {
    connection_or_close_for_error(conn, 0);
  } else if (!conn->is_outgoing) {
    /* A caller's evidence precedes its NETINFO. */
    refuse(conn, tunic_verdict_on(TUNIC_OBJECTION_GIVES_NONE));
  } else if (!link->held) {
    const struct timeval timeout = {.tv_sec = ANSWER_TIMEOUT_SEC};
    link->held = true;
    link->deadline = mainloop_event_new(answer_is_overdue, conn);
    mainloop_event_schedule(link->deadline, &timeout);
  }
  return false;
}

/** Return true iff cells on <b>conn</b> must wait for a verdict. */
bool
tunic_link_is_paused(const or_connection_t *conn)
{
  return conn->tunic_link->paused;
}

/** Return true iff the peer of <b>conn</b> is attested. */
bool
tunic_link_is_attested(const or_connection_t *conn)
{
  return conn->tunic_link && conn->tunic_link->attested;
}

/** Return true iff the peer of <b>chan</b>, which may be NULL, is attested. */
bool
tunic_channel_is_attested(const channel_t *chan)
{
  const or_connection_t *conn =
      chan ? CONST_BASE_CHAN_TO_TLS(chan)->conn : NULL;
  return conn && tunic_link_is_attested(conn);
}

/** Return true iff <b>circ</b> may begin on its link. A guard could change its
 * descriptor after we chose it, so that the link opens without a verdict. */
bool
tunic_link_may_carry(const origin_circuit_t *circ)
{
  return !circ->cpath->tunic_is_attested || server_mode(get_options()) ||
         tunic_channel_is_attested(circ->base_.n_chan);
}

/** Keep new circuits off each link to <b>identity</b> that we opened before we
 * knew that it must be attested, as for the first consensus. tor then dials
 * again, and the old link ends once it is idle. */
void
tunic_links_retire_unattested(const char *identity)
{
  if (!tunic_trust_terms().generation)
    return;
  channel_t *chan = channel_find_by_remote_identity(identity, NULL);
  for (; chan; chan = channel_next_with_rsa_identity(chan)) {
    const or_connection_t *conn = BASE_CHAN_TO_TLS(chan)->conn;
    if (CHANNEL_IS_OPEN(chan) && conn && must_be_attested(conn) &&
        !is_attested_relay(conn))
      channel_mark_bad_for_new_circs(chan);
  }
}

/** Hold the open link <b>conn</b> to today's terms. */
static void
verify_again(or_connection_t *conn)
{
  if (conn->tunic_link && conn->tunic_link->job)
    return;
  if (tunic_link_is_attested(conn))
    judge(conn);
  else if (tunic_options()->LinkSGXOnly && must_be_attested(conn))
    connection_or_close_for_error(conn, 0);
}

/** Hold every open link to today's options, policy, collateral and time. */
void
tunic_links_verify_again(void)
{
  SMARTLIST_FOREACH_BEGIN (get_connection_array(), connection_t *, conn) {
    if (conn->type == CONN_TYPE_OR && conn->state == OR_CONN_STATE_OPEN &&
        !conn->marked_for_close)
      verify_again(TO_OR_CONN(conn));
  }
  SMARTLIST_FOREACH_END(conn);
}
