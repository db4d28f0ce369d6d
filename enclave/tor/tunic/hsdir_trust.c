/**
 * \file hsdir_trust.c
 * \brief Which HSDirs are attested for private lookups, and under which key.
 *
 * The ability is a claim in the evidence, beside the ntor key. A client that
 * uses full descriptors checks the evidence itself. Microdescriptors have no
 * room for it, so authorities that have checked it add a line to the
 * microdescriptor. Either way the ability and the key come from one document.
 **/

#include "tunic/lookup.h"

#include "app/config/config.h"
#include "feature/nodelist/microdesc.h"
#include "feature/nodelist/microdesc_st.h"
#include "feature/nodelist/node_st.h"
#include "feature/nodelist/routerinfo_st.h"
#include "feature/nodelist/routerstatus_st.h"
#include "feature/relay/routermode.h"

#define MICRODESC_LINE "tunic-pir 1\n"

/** Judge the evidence in <b>ri</b>. Return false if there is none. This may
 * check signatures, but only once for each relay that authorities list. */
static bool
judge(const routerinfo_t *ri, tunic_verdict_t *verdict)
{
  tunic_subject_t subject = tunic_descriptor_subject(ri);
  subject.kind = TUNIC_HSDIR;
  tunic_evidence_t *evidence = tunic_descriptor_evidence(ri);
  tunic_verify_now(evidence, &subject, verdict);
  const bool has_evidence = !tunic_evidence_eq(evidence, NULL);
  tunic_evidence_free(evidence);
  return has_evidence;
}

/** As an authority, add our word for <b>ri</b> to the <b>chunks</b> of its
 * microdescriptor, if it has earned that. */
void
tunic_microdesc_add_lookups(const routerinfo_t *ri, smartlist_t *chunks)
{
  if (!tunic_vote_is_attested(ri->cache_info.identity_digest))
    return;
  tunic_verdict_t verdict;
  judge(ri, &verdict);
  if (verdict.status == TUNIC_ATTESTED)
    smartlist_add_strdup(chunks, MICRODESC_LINE);
}

/** Return true iff we can verify evidence, and were not told to go by the
 * authorities' flag. */
static bool
we_verify_hsdirs(void)
{
  return !tunic_options()->PathSGXOnly && tunic_trust_terms().generation;
}

/** Return true iff "UseMicrodescriptors auto" means full descriptors. */
bool
tunic_lookup_needs_descriptors(const or_options_t *options)
{
  const int wanted = tunic_options()->PrivateLookups;
  const bool is_client =
      options_any_client_port_set(options) && !server_mode(options);
  return options->UseMicrodescriptors == -1 &&
         (wanted == 1 || (wanted && is_client)) && we_verify_hsdirs();
}

static const curve25519_public_key_t *
key_by_authorities(const node_t *node)
{
  /* Whoever requires privacy and gave us a policy relies on that policy. */
  if (tunic_options()->PrivateLookups == 1 && we_verify_hsdirs())
    return NULL;
  const microdesc_t *md = node->md;
  const bool vouched_for =
      node->rs->is_sgx && md && md->body &&
      fast_memeq(md->digest, node->rs->descriptor_digest, DIGEST256_LEN) &&
      tor_memstr(md->body, md->bodylen, "\n" MICRODESC_LINE);
  return vouched_for ? md->onion_curve25519_pkey : NULL;
}

/** Log why we refuse <b>ri</b>. Which HSDirs we have looked at tells which
 * service we want, so under SafeLogging only the failed check is named. */
static void
log_refusal(const routerinfo_t *ri, char *reason)
{
  if (get_options()->SafeLogging_ != SAFELOG_SCRUB_ALL) {
    tunic_log_refusal("HSDir", ri->nickname, ri->cache_info.identity_digest,
                      reason);
    return;
  }
  reason[strcspn(reason, ":")] = '\0';
  tunic_log_refusal("an HSDir", NULL, NULL, reason);
}

static const curve25519_public_key_t *
key_by_evidence(const node_t *node)
{
  /* An older descriptor verifies as well, with a key that has been retired. */
  const routerinfo_t *ri = node->ri;
  if (!ri || !tunic_trust_terms().generation ||
      fast_memneq(ri->cache_info.signed_descriptor_digest,
                  node->rs->descriptor_digest, DIGEST_LEN))
    return NULL;

  tunic_verdict_t verdict;
  const bool has_evidence = judge(ri, &verdict);
  if (verdict.status == TUNIC_ATTESTED)
    return ri->onion_curve25519_pkey;
  if (has_evidence)
    log_refusal(ri, verdict.reason);
  return NULL;
}

/** Return the ntor key behind which <b>node</b> answers private lookups in an
 * enclave, by the document that the consensus lists now; or NULL. */
const curve25519_public_key_t *
tunic_hsdir_attested_key(const node_t *node)
{
  if (!node || !node->rs)
    return NULL;
  return we_use_microdescriptors_for_circuits(get_options())
             ? key_by_authorities(node)
             : key_by_evidence(node);
}
