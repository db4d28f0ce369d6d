/**
 * \file options.c
 * \brief Gives tunic-thief the argument --torrc-options, with which the tests
 * check that every option of tor's has a class.
 **/

#include "module.h"

#include "app/main/subsysmgr.h"
#include "lib/conf/conftypes.h"
#include "lib/confmgt/confmgt.h"

int __real_tor_main(int argc, char **argv);
int __wrap_tor_main(int argc, char **argv);

/** Print every option that tor knows as JSON, the hidden ones too. */
static int
print_options(void)
{
  subsystems_init();
  smartlist_t *options = config_mgr_list_vars(get_options_mgr());
  SMARTLIST_FOREACH_BEGIN (options, const config_var_t *, option) {
    const bool obsolete = option->member.type == CONFIG_TYPE_OBSOLETE;
    printf("%c{\"name\":\"%s\",\"obsolete\":%s}\n", option_sl_idx ? ',' : '[',
           option->member.name, obsolete ? "true" : "false");
  }
  SMARTLIST_FOREACH_END(option);
  puts("]");
  smartlist_free(options);
  return 0;
}

int
__wrap_tor_main(int argc, char **argv)
{
  if (argc == 2 && !strcmp(argv[1], "--torrc-options"))
    return print_options();
  return __real_tor_main(argc, argv);
}
