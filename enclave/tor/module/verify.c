/**
 * \file verify.c
 * \brief Check strangers' evidence on worker threads, and log refusals.
 *
 * Signatures take milliseconds, so workers check them, behind any circuit
 * handshakes that wait. The result is cached; tunic_trust_appraise() then
 * answers at once.
 **/

#include "module.h"

/** With this many checks waiting, strangers are turned away. */
#define MAX_WAITING_JOBS 256

/** We log each refusal once in this many seconds, and this many at most. */
#define REFUSAL_LOG_INTERVAL (60 * 60)
#define MAX_REFUSALS_LOGGED 1024

struct tunic_job_t {
  tunic_evidence_t *evidence;
  /** Called on the main thread, unless NULL. */
  void (*done)(void *);
  void *arg;
  /** False for a job that only fills the cache, when workers are idle. */
  bool is_awaited;
};

static unsigned n_waiting_jobs;

/** Return true iff a stranger's evidence should not be queued now. */
bool
tunic_verify_is_busy(void)
{
  return n_waiting_jobs >= MAX_WAITING_JOBS;
}

static workqueue_reply_t
run_job(void *state, void *arg)
{
  (void)state;
  const tunic_job_t *job = arg;
  tunic_trust_authenticate(job->evidence, time(NULL));
  return WQ_RPL_REPLY;
}

static void
finish_job(void *arg)
{
  tunic_job_t *job = arg;
  n_waiting_jobs -= job->is_awaited;
  if (job->done)
    job->done(job->arg);
  tunic_evidence_free(job->evidence);
  tor_free(job);
}

/** Have a worker check the signatures of <b>evidence</b>, then call
 * <b>done</b>, unless NULL. Return the job, valid until then, or NULL without
 * workers. */
tunic_job_t *
tunic_verify_later(const tunic_evidence_t *evidence, void (*done)(void *),
                   void *arg)
{
  if (!cpuworker_get_n_threads())
    return NULL;
  tunic_job_t *job = tor_malloc(sizeof(*job));
  *job = (tunic_job_t){tunic_evidence_dup(evidence), done, arg, done != NULL};
  n_waiting_jobs += job->is_awaited;
  cpuworker_queue_work(done ? WQ_PRI_MED : WQ_PRI_LOW, run_job, finish_job,
                       job);
  return job;
}

/** Make sure that <b>job</b>, unless NULL, never calls back. */
void
tunic_verify_cancel(tunic_job_t *job)
{
  if (job)
    job->done = NULL;
}

/** Reach a verdict on this thread. Not for work that strangers can cause. */
tunic_verdict_t
tunic_verify_now(const tunic_evidence_t *evidence,
                 const tunic_subject_t *subject)
{
  tunic_clock_renew();
  const time_t now = time(NULL);
  tunic_trust_authenticate(evidence, now);
  return tunic_trust_appraise(evidence, subject, now);
}

/** Log that we refuse <b>what</b> of the relay <b>identity</b>. Both it and
 * <b>nickname</b> may be NULL. A reason can name keys and machines, so without
 * an identity only the check is named. */
void
tunic_log_refusal(const char *what, const char *nickname, const char *identity,
                  const tunic_verdict_t *verdict)
{
  static strmap_t *logged;
  static time_t logged_since;
  if (identity)
    tunic_metrics_count_refusal(verdict->check);
  const time_t now = approx_time();
  if (!logged || now < logged_since ||
      now > logged_since + REFUSAL_LOG_INTERVAL) {
    strmap_free(logged, NULL);
    logged = strmap_new();
    logged_since = now;
  }
  if (strmap_size(logged) >= MAX_REFUSALS_LOGGED)
    return;

  const tunic_name_t check = tunic_check_name(verdict->check);
  char *line = NULL;
  tor_asprintf(&line, "Refused %s%s%s%s%s: %s%s", what, nickname ? " " : "",
               nickname ? nickname : "", identity ? " $" : "",
               identity ? hex_str(identity, DIGEST_LEN) : "",
               identity ? verdict->reason : check.text,
               tunic_trust_terms().simulated ? " [SIMULATED]" : "");
  if (!strmap_set(logged, line, logged))
    tunic_log(LOG_NOTICE, "%s", line);
  tor_free(line);
}
