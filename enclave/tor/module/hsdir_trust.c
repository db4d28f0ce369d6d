/**
 * \file hsdir_trust.c
 * \brief Which HSDirs are attested for private lookups, and under which key.
 *
 * The ability is a claim in the evidence, beside the ntor key. A client that
 * uses full descriptors checks the evidence itself. Microdescriptors have no
 * room for it, so authorities that have checked it add a line to the
 * microdescriptor. Either way the ability and the key come from one document.
 *
 * "Not attested" lets a lookup go out in the clear, so it is kept apart from
 * "we cannot tell": a guard can withhold documents, and files expire.
 **/

#include "lookup.h"
#include "path.h"

#define MICRODESC_LINE "tunic-pir 1\n"

/** The time by which our policy and collateral count as current. It moves only
 * where we can also move tor to the other kind of descriptor. */
static time_t reviewed_at;

/** As an authority, add our word for <b>ri</b> to the <b>chunks</b> of its
 * microdescriptor, if it has earned that. */
void
tunic_microdesc_add_lookups(const routerinfo_t *ri, smartlist_t *chunks)
{
  if (tunic_vote_is_attested(ri->cache_info.identity_digest) &&
      tunic_descriptor_verify(ri).answers_lookups)
    smartlist_add_strdup(chunks, MICRODESC_LINE);
}

/** Return true iff we have a policy, and were not told to go by the
 * authorities' flag. */
static bool
we_verify_hsdirs(void)
{
  return !tunic_path_goes_by_flag() && tunic_trust_terms().generation;
}

/** Return true iff we are a client that was given the means to verify HSDirs,
 * whether or not they are still current. */
static bool
was_set_up_to_verify(const or_options_t *options)
{
  const int wanted = tunic_options()->PrivateLookups;
  const bool is_client =
      options_any_client_port_set(options) && !server_mode(options);
  return options->UseMicrodescriptors == -1 &&
         (wanted == 1 || (wanted && is_client)) && we_verify_hsdirs() &&
         tunic_trust_terms().has_collateral;
}

/** Return true iff we use full descriptors, though UseMicrodescriptors is not
 * 0. */
bool
tunic_lookup_needs_descriptors(const or_options_t *options)
{
  const uint64_t now = MAX(reviewed_at, time_of_process_start);
  return tunic_path_goes_by_evidence() ||
         (was_set_up_to_verify(options) &&
          now <= tunic_trust_terms().usable_until);
}

/** Change to the kind of descriptor that today's policy, collateral and time
 * call for. */
void
tunic_hsdir_trust_review(void)
{
  static int flavor = FLAV_MICRODESC;
  reviewed_at = approx_time();
  if (flavor == usable_consensus_flavor())
    return;
  flavor = usable_consensus_flavor();
  /* tor would keep its nodes on the other flavor until the next download. */
  const networkstatus_t *consensus = networkstatus_get_latest_consensus();
  if (consensus)
    nodelist_set_consensus(consensus);
  reschedule_directory_downloads();
  router_dir_info_changed();
}

static tunic_standing_t
standing_by_authorities(const node_t *node)
{
  /* Whoever requires privacy and gave us a policy relies on that policy. */
  if (tunic_options()->PrivateLookups == 1 && we_verify_hsdirs())
    return HSDIR_UNVERIFIABLE;
  if (!node->rs->is_sgx)
    return HSDIR_PLAIN;
  const microdesc_t *md = node->md;
  if (!md || !md->body ||
      fast_memneq(md->digest, node->rs->descriptor_digest, DIGEST256_LEN))
    return HSDIR_AWAITED;
  return tor_memstr(md->body, md->bodylen, "\n" MICRODESC_LINE) ? HSDIR_ATTESTED
                                                                : HSDIR_PLAIN;
}

/** Log why we refuse <b>ri</b>. Which HSDirs we have looked at tells which
 * service we want, so under SafeLogging only the failed check is named. */
static void
log_refusal(const routerinfo_t *ri, enum tunic_check check)
{
  tunic_verdict_t verdict = {.check = check};
  if (get_options()->SafeLogging_ == SAFELOG_SCRUB_ALL) {
    tunic_log_refusal("an HSDir", NULL, NULL, &verdict);
  } else {
    verdict = tunic_hop_judge(ri);
    tunic_log_refusal("HSDir", ri->nickname, ri->cache_info.identity_digest,
                      &verdict);
  }
}

static tunic_standing_t
standing_by_evidence(const node_t *node)
{
  if (!tunic_trust_terms().generation)
    return HSDIR_PLAIN;
  /* An older descriptor verifies as well, with a key that has been retired. */
  const routerinfo_t *ri = node->ri;
  if (!ri || fast_memneq(ri->cache_info.signed_descriptor_digest,
                         node->rs->descriptor_digest, DIGEST_LEN))
    return HSDIR_AWAITED;

  const tunic_hop_t *hop = tunic_hop_of(node);
  if (hop->is_attested)
    return hop->answers_lookups ? HSDIR_ATTESTED : HSDIR_PLAIN;
  if (hop->check != TUNIC_CHECK_NO_EVIDENCE)
    log_refusal(ri, hop->check);
  return hop->is_inconclusive ? HSDIR_UNVERIFIABLE : HSDIR_PLAIN;
}

static bool
we_go_by_authorities(void)
{
  return we_use_microdescriptors_for_circuits(get_options());
}

/** Return what we know of <b>node</b>, by the document that the consensus
 * lists now. */
static tunic_standing_t
standing_of(const node_t *node)
{
  if (!node || !node->rs)
    return HSDIR_AWAITED;
  return we_go_by_authorities() ? standing_by_authorities(node)
                                : standing_by_evidence(node);
}

/** Return the ntor key behind which <b>node</b> answers private lookups in an
 * enclave, or NULL. */
const curve25519_public_key_t *
tunic_hsdir_attested_key(const node_t *node)
{
  if (standing_of(node) != HSDIR_ATTESTED)
    return NULL;
  return we_go_by_authorities() ? node->md->onion_curve25519_pkey
                                : node->ri->onion_curve25519_pkey;
}

/** Return true iff the hash ring lacks an HSDir that may be attested. Its place
 * follows from a key in its descriptor, so it could be any service's. */
static bool
ring_has_gap(const networkstatus_t *consensus)
{
  const bool any_may_be_attested =
      !we_go_by_authorities() && tunic_trust_terms().generation;
  SMARTLIST_FOREACH_BEGIN (consensus->routerstatus_list, const routerstatus_t *,
                           rs) {
    const bool by_flag = rs->is_sgx && we_go_by_authorities();
    if (!rs->is_hs_dir || !(any_may_be_attested || by_flag) ||
        !client_would_use_router(rs, approx_time()))
      continue;
    const node_t *node = node_get_by_id(rs->identity_digest);
    if (!node || (!node_has_preferred_descriptor(node, 0) &&
                  (by_flag || tunic_descriptor_is_awaited(node))))
      return true;
  }
  SMARTLIST_FOREACH_END(rs);
  return false;
}

/** Return true iff authorities vote the flag and give it to nobody, as they do
 * once their own policy or collateral has expired. */
static bool
authorities_have_lapsed(const networkstatus_t *consensus)
{
  SMARTLIST_FOREACH(consensus->routerstatus_list, const routerstatus_t *, rs,
                    if (rs->is_sgx) return false);
  return tunic_consensus_knows_flag(consensus);
}

/** Return the best that is true of one of a service's <b>hsdirs</b>, counting
 * those that the list may lack. */
tunic_standing_t
tunic_hsdirs_best_standing(const smartlist_t *hsdirs)
{
  const networkstatus_t *consensus =
      networkstatus_get_reasonably_live_consensus(approx_time(),
                                                  usable_consensus_flavor());
  if (!consensus)
    return HSDIR_UNVERIFIABLE;

  tunic_standing_t best = HSDIR_PLAIN;
  SMARTLIST_FOREACH_BEGIN (hsdirs, const routerstatus_t *, rs) {
    const tunic_standing_t one =
        standing_of(node_get_by_id(rs->identity_digest));
    best = MAX(best, one);
  }
  SMARTLIST_FOREACH_END(rs);
  if (best != HSDIR_PLAIN)
    return best;

  if (ring_has_gap(consensus))
    return HSDIR_AWAITED;
  if (we_go_by_authorities() && (was_set_up_to_verify(get_options()) ||
                                 authorities_have_lapsed(consensus)))
    return HSDIR_UNVERIFIABLE;
  return HSDIR_PLAIN;
}

/** Return why an HSDir is HSDIR_UNVERIFIABLE, with the remedy. */
const char *
tunic_hsdir_why_unverifiable(void)
{
  const or_options_t *options = get_options();
  if (!we_go_by_authorities() || was_set_up_to_verify(options))
    return "Our policy or collateral is out of date, or lacks a CPU model. Get "
           "the newest policy, and run `tunic collateral`.";
  if (tunic_options()->PrivateLookups != 1 || !we_verify_hsdirs())
    return "The authorities give no relay the SGX flag. Their policy or "
           "collateral may have expired.";
  return options->UseMicrodescriptors == 1
             ? "With UseMicrodescriptors 1 we cannot verify them; remove it."
             : "We have no collateral; get it with `tunic collateral`.";
}
