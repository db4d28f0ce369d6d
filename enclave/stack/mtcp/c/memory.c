/* mTCP's pools. Its own take all their memory at the start, which an enclave
 * must back with real pages. These grow with use. Like its own they never give
 * a chunk back, so that a stale pointer in mTCP reaches none of the program's
 * memory. */

#include "module.h"

struct mem_pool {
  size_t chunk_size;
  /* Each free chunk begins with a pointer to the next. */
  void **first_free;
};

mem_pool_t
MPCreate(int chunk_size, size_t total_size)
{
  mem_pool_t pool = calloc(1, sizeof(*pool));

  if (pool)
    pool->chunk_size = chunk_size;
  return pool;
}

void *
MPAllocateChunk(mem_pool_t pool)
{
  void **chunk = pool->first_free;

  if (chunk)
    pool->first_free = *chunk;
  else if (pool == manager->flow_pool)
    chunk = malloc(sizeof(flow_t));
  else
    chunk = malloc(pool->chunk_size);
  if (chunk && pool->chunk_size == BUFFER_SIZE)
    totals.buffer_bytes += BUFFER_SIZE;
  return chunk;
}

void
MPFreeChunk(mem_pool_t pool, void *chunk)
{
  *(void **)chunk = pool->first_free;
  pool->first_free = chunk;
  if (pool->chunk_size == BUFFER_SIZE)
    totals.buffer_bytes -= BUFFER_SIZE;
}

void
MPDestroy(mem_pool_t pool)
{
  free(pool);
}
