/**
 * \file path.c
 * \brief Which relays may be on the circuits that we build.
 **/

#include "module.h"

#include "core/or/circuitlist.h"
#include "core/or/cpath_build_state_st.h"
#include "core/or/crypt_path_st.h"
#include "core/or/extend_info_st.h"
#include "core/or/origin_circuit_st.h"
#include "feature/client/bridges.h"
#include "feature/nodelist/microdesc_st.h"
#include "feature/nodelist/networkstatus_st.h"
#include "feature/nodelist/node_st.h"
#include "feature/nodelist/nodelist.h"
#include "feature/nodelist/routerstatus_st.h"

/** Return true iff the authorities behind <b>consensus</b> vote the SGX flag.
 */
bool
tunic_consensus_knows_flag(const networkstatus_t *consensus)
{
  if (!consensus->known_flags)
    return false;
  /* In a consensus, unlike a vote, tor keeps the whole line as one entry. */
  char *line = smartlist_join_strings(consensus->known_flags, " ", 1, NULL);
  const bool known = !strcmpstart(line, "SGX ") || strstr(line, " SGX ");
  tor_free(line);
  return known;
}

/** Return true iff the consensus gives <b>identity</b> the SGX flag. */
bool
tunic_relay_has_flag(const char *identity)
{
  const node_t *node = node_get_by_id(identity);
  return node && node->rs && node->rs->is_sgx;
}

/** Return true iff we may choose <b>node</b> as a hop. A bridge is the user's
 * own choice, and no consensus lists it. */
bool
tunic_path_allows_node(const node_t *node)
{
  return !tunic_options()->PathSGXOnly || (node->rs && node->rs->is_sgx) ||
         node_is_a_configured_bridge(node);
}

/** Return the CPU on which the authorities have verified that <b>identity</b>
 * runs, or NULL. Their flag vouches for a descriptor's evidence: we may have no
 * policy to verify it by. */
static const char *
get_cpu(const char *identity)
{
  if (tunic_options()->TestingSGXOneCPU || !tunic_relay_has_flag(identity))
    return NULL;
  const node_t *node = node_get_by_id(identity);
  if (node->md && node->md->family_ids) {
    SMARTLIST_FOREACH_BEGIN (node->md->family_ids, const char *, family) {
      if (!strcmpstart(family, TUNIC_CPU_FAMILY))
        return family + strlen(TUNIC_CPU_FAMILY);
    }
    SMARTLIST_FOREACH_END(family);
  }
  return node->ri
             ? tunic_evidence_claimed_cpu(tunic_descriptor_evidence(node->ri))
             : NULL;
}

/** Return true iff two hops are one relay, or run on one CPU. */
static bool
hops_coincide(const crypt_path_t *a, const crypt_path_t *b)
{
  const char *id_a = a->extend_info->identity_digest;
  const char *id_b = b->extend_info->identity_digest;
  const char *cpu_a = get_cpu(id_a), *cpu_b = get_cpu(id_b);
  return tor_memeq(id_a, id_b, DIGEST_LEN) ||
         (cpu_a && cpu_b && !strcmp(cpu_a, cpu_b));
}

static bool
hop_is_allowed(const crypt_path_t *hop)
{
  return !tunic_options()->PathSGXOnly ||
         tunic_relay_has_flag(hop->extend_info->identity_digest) ||
         extend_info_is_a_configured_bridge(hop->extend_info);
}

/** Return true iff we may build the path that tor has planned for <b>circ</b>:
 * three hops or more, each allowed, no relay and no CPU twice.
 *
 * <b>exit_given</b> says that the last hop was not tor's pick. On an internal
 * circuit it is then an HSDir, an introduction point or a rendezvous point,
 * which the protocol or the peer dictates. It needs no flag, and it may be our
 * guard: by refusing that, we would let the peer test for our guard. */
bool
tunic_path_is_acceptable(const origin_circuit_t *circ, bool exit_given)
{
  const cpath_build_state_t *state = circ->build_state;
  const bool attested_client =
      tunic_enclave_mode() && !server_mode(get_options());
  if (state->onehop_tunnel ||
      !(attested_client || tunic_options()->PathSGXOnly))
    return true;
  if (state->desired_path_len < DEFAULT_ROUTE_LEN)
    return false;

  const crypt_path_t *first = circ->cpath, *hop = first;
  const crypt_path_t *dictated =
      exit_given && state->is_internal ? first->prev : NULL;
  do {
    if (hop != dictated && !hop_is_allowed(hop))
      return false;
    const crypt_path_t *earlier = hop == dictated ? first->next : first;
    for (; earlier != hop; earlier = earlier->next) {
      if (hops_coincide(earlier, hop))
        return false;
    }
    hop = hop->next;
  } while (hop != first);
  return true;
}
