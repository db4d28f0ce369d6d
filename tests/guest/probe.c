/* What root does in the firmware's test guest. Numbers are in C's notation.
 *
 *   probe call             pass frames from stdin to the module, and back
 *   probe mailbox          write the mailbox to stdout
 *   probe in PORT          print a port's byte
 *   probe out PORT BYTE... write bytes to a port
 *   probe clear PORT BITS  clear bits of a 32-bit port, and print its value
 *   probe poll             print each new byte at the keyboard's port, in hex
 *   probe words AT SIZE    print physical memory in hex, without repeats
 *   probe sse              fail if a call to the module changes a register */

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../smm-firmware/module/protocol.h"

static struct mailbox *mailbox;

static int
read_frame(void)
{
  struct frame frame;

  if (fread(&frame, sizeof(frame), 1, stdin) != 1)
    return 0;
  mailbox->frame = frame;
  return 1;
}

static void
call(void)
{
  __atomic_store_n(&mailbox->state, STATE_REQUEST, __ATOMIC_RELEASE);
  outb(MAILBOX_COMMAND, MAILBOX_PORT);
  while (__atomic_load_n(&mailbox->state, __ATOMIC_ACQUIRE) != STATE_DONE)
    continue;
}

/** Built without SSE, so that only the firmware can change these registers. */
static int
sse_survives(void)
{
  unsigned char before[16 * 16], after[sizeof(before)];

  for (size_t i = 0; i < sizeof(before); i++)
    before[i] = (unsigned char)i;
  mailbox->frame = (struct frame){.kind = KIND_HELLO, .message = {9}};
#define EACH ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
  __asm__ volatile(EACH "movups 16*\\n(%0), %%xmm\\n\n.endr"
                   :
                   : "r"(before)
                   : "memory");
  call();
  __asm__ volatile(EACH "movups %%xmm\\n, 16*\\n(%0)\n.endr"
                   :
                   : "r"(after)
                   : "memory");
  return mailbox->frame.error == ERROR_NOT_AUTHENTIC &&
         !memcmp(before, after, sizeof(before));
}

static void
poll_keyboard(void)
{
  for (int last = -1;;) {
    int byte = inb(0x60);
    if (byte != last)
      printf("%02x ", last = byte);
  }
}

static void
print_words(off_t address, size_t size)
{
  const volatile uint32_t *memory = mmap(NULL, size, PROT_READ, MAP_SHARED,
                                         open("/dev/mem", O_RDONLY), address);

  if (memory == MAP_FAILED)
    err(2, "/dev/mem");
  for (size_t i = 0; i < size / 4; i++) {
    if (i == 0 || memory[i] != memory[i - 1])
      printf("%08x ", memory[i]);
  }
}

static unsigned
number(const char *text)
{
  return (unsigned)strtoul(text, NULL, 0);
}

int
main(int argc, char **argv)
{
  const char *command = argc > 1 ? argv[1] : "";

  mailbox = mmap(NULL, sizeof(*mailbox), PROT_READ | PROT_WRITE, MAP_SHARED,
                 open("/dev/mem", O_RDWR), MAILBOX_ADDRESS);
  if (mailbox == MAP_FAILED || iopl(3))
    err(2, "this runs as root in the test guest");
  if (memcmp(mailbox->magic, MAILBOX_MAGIC, sizeof(mailbox->magic)))
    errx(2, "this machine's firmware has no module");
  setvbuf(stdout, NULL, _IONBF, 0);

  if (!strcmp(command, "call")) {
    for (puts("ready"); read_frame();) {
      call();
      fwrite(&mailbox->frame, sizeof(mailbox->frame), 1, stdout);
    }
  } else if (!strcmp(command, "mailbox")) {
    fwrite(mailbox, sizeof(*mailbox), 1, stdout);
  } else if (!strcmp(command, "in") && argc == 3) {
    printf("%d\n", inb(number(argv[2])));
  } else if (!strcmp(command, "out") && argc > 3) {
    for (int i = 3; i < argc; i++)
      outb((unsigned char)number(argv[i]), number(argv[2]));
  } else if (!strcmp(command, "clear") && argc == 4) {
    outl(inl(number(argv[2])) & ~number(argv[3]), number(argv[2]));
    printf("%u\n", inl(number(argv[2])));
  } else if (!strcmp(command, "poll")) {
    poll_keyboard();
  } else if (!strcmp(command, "words") && argc == 4) {
    print_words(number(argv[2]), number(argv[3]));
  } else if (!strcmp(command, "sse")) {
    return !sse_survives();
  } else {
    errx(2, "unknown command");
  }
  return 0;
}
