/**
 * \file own_evidence.c
 * \brief Our own evidence, and the documents that carry it.
 **/

#include "tunic/module.h"

#include "app/config/config.h"
#include "app/config/statefile.h"
#include "feature/relay/relay_periodic.h"
#include "feature/relay/router.h"
#include "feature/relay/routermode.h"
#include "lib/fs/files.h"

/** The evidence in our newest descriptor, or NULL. */
static tunic_evidence_t *published;

/** Whether tor has put off an upload for the sake of a quote. */
static bool upload_is_put_off;

/** Return true iff others may have our evidence. A quote identifies the CPU
 * for good, which only a public relay has no reason to hide. */
bool
tunic_own_evidence_is_public(void)
{
  const int option = tunic_options()->PublishSGXEvidence;
  return option == -1 ? public_server_mode(get_options()) : option;
}

/** Return the evidence that a test tells us to pass off as ours, or NULL. */
static tunic_evidence_t *
stolen_evidence(void)
{
  const char *fname = tunic_options()->TestingSGXEvidenceFile;
  if (!fname || !get_options()->TestingTorNetwork)
    return NULL;
  char *text = read_file_to_str(fname, 0, NULL);
  tunic_evidence_t *evidence =
      text ? tunic_evidence_from_document(text, strlen(text)) : NULL;
  tor_free(text);
  return evidence;
}

/** Return evidence for our current keys that others may have, or NULL. In
 * enclave mode, also commit those keys, so that a crash loses none that the
 * network knows. */
tunic_evidence_t *
tunic_own_evidence(void)
{
  if (!tunic_enclave_mode())
    return stolen_evidence();
  /* The node saves the state with the keys, whose age it holds. */
  if (or_state_loaded())
    or_state_save(time(NULL));
  tunic_evidence_t *evidence = tunic_node_evidence();
  if (tunic_own_evidence_is_public())
    return evidence;
  tunic_evidence_free(evidence);
  return NULL;
}

static void
add_item(smartlist_t *chunks, const tunic_evidence_t *evidence)
{
  char *item = tunic_evidence_item(evidence);
  if (item)
    smartlist_add(chunks, item);
}

/** Add our evidence to the <b>chunks</b> of our descriptor. */
void
tunic_descriptor_add_evidence(smartlist_t *chunks)
{
  tunic_evidence_free(published);
  published = tunic_own_evidence();
  add_item(chunks, published);
}

/** Return true iff tor should put off uploading our descriptor, since its
 * evidence is about to be replaced. An authority would ignore a second one
 * from the same second. */
bool
tunic_descriptor_awaits_evidence(void)
{
  if (!tunic_enclave_mode())
    return false;
  tunic_evidence_t *current = tunic_own_evidence();
  upload_is_put_off =
      tunic_node_awaits_quote() || !tunic_evidence_eq(current, published);
  tunic_evidence_free(current);
  return upload_is_put_off;
}

/** Add our evidence to the <b>chunks</b> of our vote. */
void
tunic_vote_add_evidence(smartlist_t *chunks)
{
  tunic_evidence_t *evidence = tunic_own_evidence();
  add_item(chunks, evidence);
  tunic_evidence_free(evidence);
}

/** Ask for a new descriptor if a claim has changed, or if the platform quotes
 * again after an outage. */
void
tunic_own_evidence_republish_if_changed(void)
{
  tunic_evidence_t *current = tunic_own_evidence();
  if (server_mode(get_options()) && !tunic_evidence_eq(current, published)) {
    mark_my_descriptor_dirty("evidence changed");
    tunic_evidence_free(published);
    published = current;
  } else {
    tunic_evidence_free(current);
  }
  if (upload_is_put_off && !tunic_descriptor_awaits_evidence())
    reschedule_descriptor_update_check();
}
