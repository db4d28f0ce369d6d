#include "metrics.h"

#include <inttypes.h>
#include <string.h>

#define PREFIX "tunic_forwarder_"

static const char *const DIRECTION_NAMES[DIRECTIONS] = {
    [IN] = "in",
    [OUT] = "out",
};
static const char *const NODE_DROP_NAMES[NODE_DROPS] = {
    [STRANGER] = "stranger",
    [RING_FULL] = "ring_full",
    [BAD_LENGTH] = "bad_length",
    [BAD_COUNTER] = "bad_counter",
};
static const char *const WIRE_DROP_NAMES[WIRE_DROPS] = {
    [FOREIGN] = "foreign", [FRAGMENT] = "fragment", [MALFORMED] = "malformed",
    [NO_NODE] = "no_node", [MISSED] = "nic",
};

/* The metric whose samples are being written. */
struct metric {
  FILE *out;
  const char *name;
};

static struct metric
begin(FILE *out, const char *name, const char *help)
{
  const char *type = strstr(name, "_total") ? "counter" : "gauge";
  fprintf(out, "# HELP " PREFIX "%s %s\n", name, help);
  fprintf(out, "# TYPE " PREFIX "%s %s\n", name, type);
  return (struct metric){out, name};
}

static void
alone(struct metric metric, uint64_t value)
{
  fprintf(metric.out, PREFIX "%s %" PRIu64 "\n", metric.name, value);
}

static void
by_reason(struct metric metric, const char *const *reasons,
          const uint64_t *values, size_t count)
{
  for (size_t i = 0; i < count; i++)
    fprintf(metric.out, PREFIX "%s{reason=\"%s\"} %" PRIu64 "\n", metric.name,
            reasons[i], values[i]);
}

static void
of_node(struct metric metric, const struct node *node, uint64_t value)
{
  fprintf(metric.out, PREFIX "%s{port=\"%u\"} %" PRIu64 "\n", metric.name,
          node->port, value);
}

static void
of_node_by(struct metric metric, const struct node *node, const char *label,
           const char *const *names, const uint64_t *values, size_t count)
{
  for (size_t i = 0; i < count; i++)
    fprintf(metric.out, PREFIX "%s{port=\"%u\",%s=\"%s\"} %" PRIu64 "\n",
            metric.name, node->port, label, names[i], values[i]);
}

static void
write_nodes(FILE *out, const struct node *first, const struct node *end)
{
  const struct node *node;
  struct metric metric = begin(out, "packets_total", "Messages passed on.");
  for (node = first; node < end; node++)
    of_node_by(metric, node, "direction", DIRECTION_NAMES, node->packets,
               DIRECTIONS);
  metric = begin(out, "bytes_total", "Their bytes, without outer headers.");
  for (node = first; node < end; node++)
    of_node_by(metric, node, "direction", DIRECTION_NAMES, node->bytes,
               DIRECTIONS);
  metric = begin(out, "dropped_total", "Messages of a node that were dropped.");
  for (node = first; node < end; node++)
    of_node_by(metric, node, "reason", NODE_DROP_NAMES, node->dropped,
               NODE_DROPS);
  metric = begin(out, "wakeups_total", "Times that the enclave was woken.");
  for (node = first; node < end; node++)
    of_node(metric, node, node->wakeups);
  metric = begin(out, "next_hop_known", "1 if the next hop answers ARP.");
  for (node = first; node < end; node++)
    of_node(metric, node, node->next_hop.is_known);
}

void
metrics_write(FILE *out, const struct state *state,
              const uint64_t refusals[REFUSALS], time_t started)
{
  alone(begin(out, "start_timestamp_seconds", "When the forwarder started."),
        (uint64_t)started);
  alone(begin(out, "cpu_seconds_total", "Its user and system time."),
        (uint64_t)clock() / CLOCKS_PER_SEC);
  alone(begin(out, "link_up", "1 if the card has a link."), state->is_link_up);
  alone(begin(out, "nodes", "Attached nodes."), state->node_count);
  by_reason(begin(out, "attach_refusals_total", "Refused requests."),
            REFUSAL_NAMES, refusals, REFUSALS);
  by_reason(begin(out, "wire_dropped_total", "Frames that reached no node."),
            WIRE_DROP_NAMES, state->dropped, WIRE_DROPS);
  write_nodes(out, state->nodes, state->nodes + state->node_count);
}
