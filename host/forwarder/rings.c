/* A hostile node can:
 * - Shrink its memory, so that our next access faults. Only a memfd that is
 *   sealed against that is mapped, and none of huge pages, which can run out.
 * - Change any word between two reads. Each counter and length is read once,
 *   and only the copy is checked and used.
 * - Write any counter or length. Every index is reduced to the ring, and what
 *   is impossible costs only that node's packets.
 * - Name any port for its wake-ups. That gets one zero byte on loopback, which
 *   the node could send by itself. */

#include "rings.h"

#include <assert.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "frame.h"

/* "tunicpk1". It is 0 until the enclave has joined. */
static const uint64_t VERSION = 0x316b7063696e7574;

enum { SLOTS = 2048, CACHE_LINE = 64, PAGE = 4096 };

typedef _Atomic uint64_t word;

struct slot {
  word length;
  uint8_t payload[1528];
};

struct memory {
  word version, bell_port;
  alignas(CACHE_LINE) word asleep;
  alignas(CACHE_LINE) word in_written;
  alignas(CACHE_LINE) word in_read;
  alignas(CACHE_LINE) word out_written;
  alignas(CACHE_LINE) word out_read;
  alignas(PAGE) struct slot in[SLOTS];
  struct slot out[SLOTS];
};

static_assert(sizeof(struct memory) == 6295552, "the enclave's layout");
static_assert(MAX_PAYLOAD <= sizeof(struct slot) - sizeof(word), "it fits");

const char *
rings_open(struct rings *rings, int fd)
{
  struct statfs system;
  struct stat file;
  int seals = fcntl(fd, F_GET_SEALS);
  if (seals < 0 || !(seals & F_SEAL_SHRINK))
    return "pass one memfd that is sealed against shrinking";
  if (fstatfs(fd, &system) < 0 || system.f_type != TMPFS_MAGIC)
    return "the memfd must have ordinary pages";
  if (fstat(fd, &file) < 0 || file.st_size != sizeof(struct memory))
    return "the memfd has the wrong size; use the node's release of the "
           "forwarder";
  struct memory *memory =
      mmap(NULL, sizeof *memory, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED)
    return "the memfd cannot be mapped for writing";

  uint64_t written = memory->in_written, read = memory->out_read;
  *rings = (struct rings){
      .memory = memory,
      .written = written,
      .read = read,
      .published_written = written,
      .published_read = read,
      .their_read = memory->in_read,
      .their_written = read,
  };
  return NULL;
}

void
rings_close(const struct rings *rings)
{
  munmap(rings->memory, sizeof *rings->memory);
}

bool
rings_put(struct rings *rings, const uint8_t *payload, size_t length)
{
  if (rings->written - rings->their_read >= SLOTS) {
    rings->their_read = rings->memory->in_read;
    if (rings->written - rings->their_read >= SLOTS)
      return false;
  }
  struct slot *slot = &rings->memory->in[rings->written++ % SLOTS];
  atomic_store_explicit(&slot->length, length, memory_order_relaxed);
  memcpy(slot->payload, payload, length);
  return true;
}

bool
rings_refresh(struct rings *rings)
{
  if (rings->memory->version != VERSION)
    return true;
  rings->their_written = rings->memory->out_written;
  if (rings->their_written - rings->read <= SLOTS)
    return true;
  rings->read = rings->their_written;
  return false;
}

bool
rings_have_packet(const struct rings *rings)
{
  return rings->read != rings->their_written;
}

size_t
rings_take(struct rings *rings, uint8_t *payload)
{
  struct slot *slot = &rings->memory->out[rings->read++ % SLOTS];
  uint64_t length = atomic_load_explicit(&slot->length, memory_order_relaxed);
  if (length > MAX_PAYLOAD)
    return 0;
  memcpy(payload, slot->payload, length);
  return length;
}

uint16_t
rings_publish(struct rings *rings)
{
  struct memory *memory = rings->memory;
  if (rings->published_read != rings->read)
    memory->out_read = rings->published_read = rings->read;
  if (rings->published_written == rings->written)
    return 0;
  /* These accesses are sequentially consistent, like the enclave's: either it
   * sees the packets before it sleeps, or we see its flag. */
  memory->in_written = rings->published_written = rings->written;
  if (!memory->asleep || !atomic_exchange(&memory->asleep, 0))
    return 0;
  return (uint16_t)memory->bell_port;
}
