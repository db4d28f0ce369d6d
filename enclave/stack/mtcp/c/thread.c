/* mTCP wants a thread that polls for ever. It gets a stack of its own on the
 * caller's thread instead, and runs one round of its loop at a time. So it
 * never spins, costs no enclave exit, and never runs beside a socket call. */

/* The fortified longjmp refuses to change stacks. */
#undef _FORTIFY_SOURCE

#include <setjmp.h>
#include <ucontext.h>

#include "module.h"

/* There is no guard page, so this leaves ample room for signal handlers. */
static char stack[1 << 20] __attribute__((aligned(16)));
static jmp_buf ours, theirs;
static void *(*thread_main)(void *);
static void *thread_argument;

static void
enter(void)
{
  thread_main(thread_argument);
  /* Nobody asks mTCP to leave its loop. */
  abort();
}

/* Runs mTCP's thread until it first pauses. */
int
__wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                      void *(*start)(void *), void *argument)
{
  static ucontext_t first;

  if (getcontext(&first) < 0)
    return errno;
  thread_main = start;
  thread_argument = argument;
  first.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
  makecontext(&first, enter, 0);
  if (!_setjmp(ours))
    setcontext(&first);
  return 0;
}

/* Runs one round. Unlike swapcontext, a jump makes no system call. */
void
thread_resume(void)
{
  if (!_setjmp(ours))
    _longjmp(theirs, 1);
}

/* Ends a round, from within it. */
void
thread_pause(void)
{
  if (!_setjmp(theirs))
    _longjmp(ours, 1);
}
