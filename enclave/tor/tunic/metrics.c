/**
 * \file metrics.c
 * \brief Our own metrics, and the filter on all of tor's.
 **/

#include "tunic/module.h"

#include "app/config/config.h"
#include "feature/control/control_events.h"
#include "feature/nodelist/authority_cert_st.h"
#include "feature/nodelist/networkstatus.h"
#include "feature/nodelist/networkstatus_st.h"
#include "feature/nodelist/torcert.h"
#include "feature/relay/router.h"
#include "feature/relay/routerkeys.h"
#include "feature/relay/routermode.h"
#include "lib/buf/buffers.h"
#include "lib/metrics/metrics_store.h"

static int64_t n_attested, n_refused;

/** The checks whose refusals are counted apart. The last takes the rest. */
static struct {
  const char *check;
  int64_t n;
} refusals[] = {
    {"no-evidence", 0}, {"measurement", 0}, {"tcb-status", 0},
    {"revoked", 0},     {"collateral", 0},  {"policy-expired", 0},
    {"origin", 0},      {"keys", 0},        {"debug", 0},
    {"cpu-limit", 0},   {"other", 0},
};

/** The relays that our newest vote on evidence has judged. */
static struct {
  bool is_cast;
  int n_relays, n_attested;
} vote;

/** Count a verdict on a link. */
void
tunic_metrics_count_link(bool attested)
{
  ++*(attested ? &n_attested : &n_refused);
}

/** Count a refusal of a relay. <b>reason</b> starts with the check's name. */
void
tunic_metrics_count_refusal(const char *reason)
{
  size_t i = 0;
  while (i + 1 < ARRAY_LENGTH(refusals) &&
         strcmpstart(reason, refusals[i].check))
    ++i;
  ++refusals[i].n;
}

/** Note how many relays our vote has judged, and how many earned the flag. */
void
tunic_metrics_note_vote(int n_relays, int n_attested_relays)
{
  vote.is_cast = true;
  vote.n_relays = n_relays;
  vote.n_attested = n_attested_relays;
}

/** A metric with one label, or none. */
typedef struct family_t {
  metrics_type_t type;
  const char *name, *label, *help;
} family_t;

static void
add(metrics_store_t *store, const family_t *family, const char *label,
    int64_t value)
{
  metrics_store_entry_t *entry = metrics_store_add(
      store, family->type, family->name, family->help, 0, NULL);
  if (family->label) {
    metrics_store_entry_add_label(entry,
                                  metrics_format_label(family->label, label));
  }
  metrics_store_entry_update(entry, value);
}

/** Add our verdicts on others. */
static void
add_verdicts(metrics_store_t *store)
{
  static const family_t links = {
      METRICS_TYPE_COUNTER, "tunic_links_total", "result",
      "Links whose peer we asked for evidence, by the result"};
  static const family_t refused = {
      METRICS_TYPE_COUNTER, "tunic_refusals_total", "check",
      "Refusals of a relay's descriptor, vote or link, by the failed check"};
  static const family_t voted = {
      METRICS_TYPE_GAUGE, "tunic_vote_relays", "result",
      "Relays judged for this authority's newest vote, by the result"};

  add(store, &links, "attested", n_attested);
  add(store, &links, "refused", n_refused);
  for (size_t i = 0; i < ARRAY_LENGTH(refusals); ++i)
    add(store, &refused, refusals[i].check, refusals[i].n);
  if (vote.is_cast) {
    add(store, &voted, "attested", vote.n_attested);
    add(store, &voted, "refused", vote.n_relays - vote.n_attested);
  }
}

/** Add what our log and our published documents say of us. */
static void
add_public_facts(metrics_store_t *store)
{
  static const family_t bootstrapped = {
      METRICS_TYPE_GAUGE, "tunic_bootstrapped", NULL,
      "Whether tor has finished bootstrapping"};
  static const family_t flag = {
      METRICS_TYPE_GAUGE, "tunic_relay_flag", "type",
      "The SGX flag in the consensus, on a network that votes it"};
  /* tor reports the signing certificate only for an offline master key. */
  static const family_t expiry = {
      METRICS_TYPE_GAUGE, "tunic_certificate_expiry_timestamp_seconds", "type",
      "When a certificate that the node renews by itself expires"};
  static const family_t directory = {
      METRICS_TYPE_GAUGE, "tunic_consensus_expiry_timestamp_seconds", NULL,
      "When the newest consensus that the node holds expires"};
  static const family_t onion_key = {
      METRICS_TYPE_GAUGE, "tunic_onion_key_published", NULL,
      "Whether a handover to a listed build keeps the keys that clients use"};

  add(store, &bootstrapped, NULL, control_get_bootstrap_percent() == 100);
  const networkstatus_t *consensus = networkstatus_get_latest_consensus();
  if (consensus)
    add(store, &directory, NULL, consensus->valid_until);
  if (!server_mode(get_options()))
    return;
  add(store, &onion_key, NULL, tunic_onion_key_is_published());
  if (public_server_mode(get_options()) && consensus &&
      tunic_consensus_knows_flag(consensus)) {
    add(store, &flag, "SGX",
        tunic_relay_has_flag((const char *)router_get_my_id_digest()));
  }
  const tor_cert_t *signing = get_master_signing_key_cert();
  if (signing)
    add(store, &expiry, "signing", signing->valid_until);
  const authority_cert_t *voting = get_my_v3_authority_cert();
  if (voting)
    add(store, &expiry, "voting", voting->expires);
}

/** Return our stores for the MetricsPort. */
const smartlist_t *
tunic_metrics_get_stores(void)
{
  static smartlist_t *stores;
  if (!stores) {
    stores = smartlist_new();
    smartlist_add(stores, metrics_store_new());
  }
  metrics_store_t *store = smartlist_get(stores, 0);
  metrics_store_reset(store);
  if (tunic_trust_terms().generation)
    add_verdicts(store);
  add_public_facts(store);
  tunic_hsdir_add_metrics(store);
  tunic_lookup_add_metrics(store);
  return stores;
}

/** In enclave mode, replace <b>metrics</b> with what the host may see. */
void
tunic_metrics_coarsen(buf_t *metrics)
{
  if (!tunic_enclave_mode())
    return;
  char *exact = buf_extract(metrics, NULL);
  char *coarse = tunic_metrics_coarse(exact, approx_time());
  buf_clear(metrics);
  buf_add_string(metrics, coarse);
  tor_free(exact);
  tor_free(coarse);
}
