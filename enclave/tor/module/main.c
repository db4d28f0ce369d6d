/**
 * \file main.c
 * \brief The entry point: enclave mode, a question from the host, or tor.
 **/

#include "module.h"

#include "feature/api/tor_api.h"

int
main(int argc, char *argv[])
{
  if (argc == 2 && !strcmp(argv[1], "--torrc-entries"))
    return tunic_torrc_print_entries();

  /* The measured manifest fixes these arguments. tor sees none of them. */
  if (argc == 3 && !strcmp(argv[1], "--enclave")) {
    tunic_enclave_enter(argv[2]);
    argc = 1;
  }

  const int status = tor_main(argc, argv);
  return status < 0 || status > 255 ? 1 : status;
}
