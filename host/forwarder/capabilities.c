/* Capabilities belong to a thread, which alone can give them up, and DPDK has
 * started threads before it opens the card. So a signal asks each in turn. */

#include "capabilities.h"

#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "log.h"

enum { PATIENCE_SECONDS = 60 };

static sem_t answered;
static atomic_int failure;

static void
drop_own(int number)
{
  (void)number;
  int interrupted = errno;
  struct __user_cap_header_struct self = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
  if (syscall(SYS_capset, &self, none) < 0)
    failure = errno;
  sem_post(&answered);
  errno = interrupted;
}

/* Returns 0, or the number of the error. */
static int
ask(pid_t thread)
{
  if (tgkill(getpid(), thread, SIGRTMIN) < 0)
    return errno;
  struct timespec deadline;
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_sec += PATIENCE_SECONDS;
  while (sem_clockwait(&answered, CLOCK_MONOTONIC, &deadline) < 0)
    if (errno != EINTR)
      return errno;
  return failure;
}

void
capabilities_drop(void)
{
  sem_init(&answered, 0, 0);
  struct sigaction action = {.sa_handler = drop_own, .sa_flags = SA_RESTART};
  sigaction(SIGRTMIN, &action, NULL);

  DIR *threads = opendir("/proc/self/task");
  if (!threads)
    die("cannot list its threads: %s; mount /proc", strerror(errno));
  for (struct dirent *entry; (entry = readdir(threads));) {
    int error = entry->d_name[0] == '.' ? 0 : ask(atoi(entry->d_name));
    if (error)
      die("cannot drop the capabilities of thread %s: %s", entry->d_name,
          strerror(error));
  }
  closedir(threads);
}
