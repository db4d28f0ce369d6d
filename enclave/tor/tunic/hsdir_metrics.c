/**
 * \file hsdir_metrics.c
 * \brief Metrics of lookups: totals that do not name what was asked for.
 **/

#include "tunic/lookup.h"

#include "app/config/config.h"
#include "feature/relay/routermode.h"
#include "lib/metrics/metrics_store.h"

static metrics_store_entry_t *
add_metric(metrics_store_t *store, metrics_type_t type, const char *name,
           const char *help, int64_t value)
{
  metrics_store_entry_t *entry =
      metrics_store_add(store, type, name, help, 0, NULL);
  metrics_store_entry_update(entry, value);
  return entry;
}

static void
add_by_format(metrics_store_t *store, const char *name, const char *help,
              int64_t n_private, int64_t n_plain)
{
  metrics_store_entry_add_label(
      add_metric(store, METRICS_TYPE_COUNTER, name, help, n_private),
      metrics_format_label("format", "private"));
  metrics_store_entry_add_label(
      add_metric(store, METRICS_TYPE_COUNTER, name, help, n_plain),
      metrics_format_label("format", "plain"));
}

/** Add our own lookups to <b>store</b>, if we are a client. */
void
tunic_lookup_add_metrics(metrics_store_t *store)
{
  if (!options_any_client_port_set(get_options()))
    return;
  add_by_format(store, "tunic_client_lookups_total",
                "Onion descriptor lookups sent, by their format",
                tunic_lookups_sent(true), tunic_lookups_sent(false));
}

/** Add the HSDir's totals to <b>store</b>, if we can be an HSDir. */
void
tunic_hsdir_add_metrics(metrics_store_t *store)
{
  if (!tunic_hsdir_is_oblivious() || !public_server_mode(get_options()))
    return;
  const tunic_hsdir_totals_t totals = tunic_hsdir_totals();
  const tunic_store_usage_t usage = tunic_store_usage();
  add_by_format(store, "tunic_hsdir_lookups_total",
                "Onion descriptor lookups taken, by their format",
                totals.private_lookups, totals.plain_lookups);
  add_metric(store, METRICS_TYPE_COUNTER, "tunic_hsdir_refused_total",
             "Lookups refused because too many were waiting", totals.refused);
  add_metric(store, METRICS_TYPE_GAUGE, "tunic_hsdir_queue_length",
             "Lookups that wait for the store", totals.queued);
  add_metric(store, METRICS_TYPE_GAUGE, "tunic_hsdir_descriptors",
             "Onion descriptors in the store", usage.descriptors);
  add_metric(store, METRICS_TYPE_GAUGE, "tunic_hsdir_store_bytes",
             "Memory that counts against the store's limit", usage.bytes);
  add_metric(store, METRICS_TYPE_GAUGE, "tunic_hsdir_store_limit_bytes",
             "The store's limit", totals.limit_bytes);
  add_metric(store, METRICS_TYPE_COUNTER, "tunic_hsdir_evictions_total",
             "Descriptors dropped to make room for an upload", usage.evictions);
}
