/**
 * \file thief.c
 * \brief Makes our tor into a relay that passes another's evidence off as its
 * own, in its descriptor and on its links.
 *
 * The demo and the tests show that it is refused. It is linked with --wrap into
 * bin/tunic-thief, and no image holds it.
 **/

#include "module.h"

#include "lib/fs/files.h"

void __wrap_tunic_node_update_evidence(tunic_evidence_t **held);

/** Take the evidence from "stolen-evidence" in the data directory. */
void
__wrap_tunic_node_update_evidence(tunic_evidence_t **held)
{
  char *fname = get_datadir_fname("stolen-evidence");
  char *text = read_file_to_str(fname, 0, NULL);
  tunic_evidence_free(*held);
  *held =
      text ? tunic_evidence_from_document((tunic_bytes_t){text, strlen(text)})
           : NULL;
  tor_free(text);
  tor_free(fname);
}
