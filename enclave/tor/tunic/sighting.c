/**
 * \file sighting.c
 * \brief From which CPU each relay answers an authority.
 *
 * A descriptor shows where a relay ran as it published, and a host can borrow a
 * CPU for that moment. So under max_relays_per_cpu a relay must also keep
 * showing that CPU on links that we open. Its host can cut them, and then loses
 * the flag.
 *
 * tor's reachability tests bring most sightings, but they can be off, or slower
 * than the votes. We dial whomever they leave out.
 **/

#include "tunic/module.h"

#include "app/config/config.h"
#include "core/mainloop/netstatus.h"
#include "feature/dirauth/reachability.h"
#include "feature/nodelist/networkstatus.h"
#include "feature/nodelist/routerinfo_st.h"
#include "feature/nodelist/routerlist.h"
#include "feature/nodelist/routerlist_st.h"
#include "feature/relay/router.h"
#include "lib/evloop/compat_libevent.h"

/** A sighting lasts this many voting intervals. We dial once in each, so one
 * lost link costs a relay nothing. */
#define LIFETIME_IN_VOTES 3

typedef struct sighting_t {
  char *cpu;
  time_t at;
} sighting_t;

/** The newest sighting of each relay, by its identity. */
static digestmap_t *sightings;

/** Since when we have been dialling relays for the limit's sake. */
static time_t watching_since;

static int
voting_interval(void)
{
  return get_options()->V3AuthVotingInterval;
}

static void
forget(sighting_t *sighting)
{
  if (sighting)
    tor_free(sighting->cpu);
  tor_free(sighting);
}

/** Note that the relay <b>identity</b> showed <b>evidence</b>, which we have
 * verified, on a link that we opened to it. */
void
tunic_sighting_note(const char *identity, const tunic_evidence_t *evidence)
{
  if (!sightings || !router_get_by_id_digest(identity))
    return;
  sighting_t *sighting = tor_malloc(sizeof(*sighting));
  *sighting =
      (sighting_t){tunic_evidence_unverified_cpu(evidence), approx_time()};
  forget(digestmap_set(sightings, identity, sighting));
}

/** Return true iff <b>seen</b>, unless NULL, names another than <b>cpu</b>. */
static bool
is_elsewhere(const sighting_t *seen, const char *cpu)
{
  return seen && strcmp_opt(seen->cpu, cpu);
}

/** Return true iff the limit calls for a sighting, and <b>seen</b> is NULL or
 * more than <b>max_age</b> seconds old. */
static bool
is_overdue(const sighting_t *seen, int max_age)
{
  return tunic_trust_terms().max_relays_per_cpu &&
         (!seen || approx_time() > seen->at + max_age);
}

/** Return true iff we need the evidence of the relay <b>identity</b> from the
 * next link that we open to it. */
bool
tunic_sighting_is_wanted(const char *identity)
{
  const routerinfo_t *ri = sightings ? router_get_by_id_digest(identity) : NULL;
  if (!ri || router_is_me(ri) || !tunic_we_vote_on_evidence())
    return false;
  tunic_evidence_t *evidence = tunic_descriptor_evidence(ri);
  char *cpu = tunic_evidence_unverified_cpu(evidence);
  tunic_evidence_free(evidence);
  const sighting_t *seen = digestmap_get(sightings, identity);
  const bool wanted = cpu && (is_elsewhere(seen, cpu) ||
                              is_overdue(seen, voting_interval() / 2));
  tor_free(cpu);
  return wanted;
}

/** Return why we doubt that <b>ri</b> runs on the <b>cpu</b> that it publishes,
 * or NULL. */
const char *
tunic_sighting_objection(const routerinfo_t *ri, const char *cpu)
{
  if (!sightings || router_is_me(ri))
    return NULL;
  const char *identity = ri->cache_info.identity_digest;
  const sighting_t *seen = digestmap_get(sightings, identity);
  if (is_elsewhere(seen, cpu))
    return "cpu-limit: it answers from another CPU than it publishes";

  /* After our restart, or under a new limit, a relay keeps what it has until we
   * have had the time to dial it. */
  const int lifetime = LIFETIME_IN_VOTES * voting_interval();
  const bool is_excused =
      approx_time() <= watching_since + lifetime &&
      (tunic_relay_has_flag(identity) || !networkstatus_get_latest_consensus());
  if (is_overdue(seen, lifetime) && !is_excused)
    return "cpu-limit: it has not lately shown its CPU on a link that we "
           "opened";
  return NULL;
}

static void
forget_departed(void)
{
  DIGESTMAP_FOREACH_MODIFY (sightings, identity, sighting_t *, sighting) {
    if (!router_get_by_id_digest(identity)) {
      forget(sighting);
      MAP_DEL_CURRENT(identity);
    }
  }
  DIGESTMAP_FOREACH_END;
}

/** Each second, look at a share of the relays: each once per voting interval.
 */
static void
dial_relays(periodic_timer_t *timer, void *arg)
{
  (void)timer;
  (void)arg;
  static uint32_t tick;
  const bool can_dial = tunic_we_vote_on_evidence() && !net_is_disabled();
  if (!can_dial || !tunic_trust_terms().max_relays_per_cpu)
    watching_since = approx_time();
  if (!can_dial)
    return;

  const uint32_t interval = voting_interval(), share = ++tick % interval;
  if (!share)
    forget_departed();
  SMARTLIST_FOREACH_BEGIN (router_get_routerlist()->routers, routerinfo_t *,
                           ri) {
    const char *identity = ri->cache_info.identity_digest;
    if (get_uint32(identity) % interval == share &&
        tunic_sighting_is_wanted(identity))
      dirserv_single_reachability_test(time(NULL), ri);
  }
  SMARTLIST_FOREACH_END(ri);
}

/** Start watching relays, if we vote on them and are not already. */
void
tunic_sighting_start(void)
{
  static const struct timeval one_second = {.tv_sec = 1};
  if (sightings || !tunic_we_vote_on_evidence())
    return;
  sightings = digestmap_new();
  watching_since = approx_time();
  periodic_timer_new(tor_libevent_get_base(), &one_second, dial_relays, NULL);
}
