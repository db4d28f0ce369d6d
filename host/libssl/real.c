/* Loads the real libssl, which keeps all settings and does all outgoing TLS. */

#include "libssl.h"

#include <dlfcn.h>
#include <unistd.h>

/* From exports.awk. It ends with an empty entry. */
extern struct {
  const char *name;
  void *function;
} tunic_symbols[];

static void
stop(const char *cause)
{
  fprintf(stderr, "Tunic's libssl.so.3 cannot use " REAL_LIBSSL ": %s\n",
          cause);
  _exit(127);
}

__attribute__((constructor(101))) static void
load_real(void)
{
  /* It calls its own exports through the PLT, and would otherwise get ours. */
  void *real = dlopen(REAL_LIBSSL, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  if (!real)
    stop(dlerror());
  if (dlsym(real, "SSL_new") == (void *)SSL_new)
    stop("that is this library itself; put Debian's back, and use "
         "LD_LIBRARY_PATH");
  for (size_t i = 0; tunic_symbols[i].name; ++i) {
    tunic_symbols[i].function = dlsym(real, tunic_symbols[i].name);
    if (!tunic_symbols[i].function)
      stop(dlerror());
  }
}
