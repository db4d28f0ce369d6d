/**
 * \file metrics.c
 * \brief Our own metrics, and the filter on all of tor's.
 **/

#include "tunic/module.h"

#include "lib/buf/buffers.h"
#include "lib/metrics/metrics_store.h"

static int64_t n_attested, n_refused;

/** Count a verdict on a link. */
void
tunic_metrics_count_link(bool attested)
{
  ++*(attested ? &n_attested : &n_refused);
}

static void
add_link_counter(metrics_store_t *store, const char *result, int64_t value)
{
  metrics_store_entry_t *entry = metrics_store_add(
      store, METRICS_TYPE_COUNTER, "tunic_links_total",
      "Links whose peer we asked for evidence, by the result", 0, NULL);
  metrics_store_entry_add_label(entry, metrics_format_label("result", result));
  metrics_store_entry_update(entry, value);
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
  if (tunic_trust_terms().generation) {
    add_link_counter(store, "attested", n_attested);
    add_link_counter(store, "refused", n_refused);
  }
  tunic_hsdir_add_metrics(store);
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
