/* Reads and writes bytes within bounds. Numbers are big-endian, as in TLS. */

#include "libssl.h"

/* Before each field of a request. */
#define LENGTH_WIDTH 4

/* Splits `len` bytes off the front, if there are so many. */
bool
take(struct span *from, size_t len, struct span *taken)
{
  if (len > from->len)
    return false;
  *taken = (struct span){from->data, len};
  if (len)
    from->data += len;
  from->len -= len;
  return true;
}

bool
take_number(struct span *from, size_t width, size_t *number)
{
  struct span digits;
  if (!take(from, width, &digits))
    return false;
  *number = 0;
  for (size_t i = 0; i < width; ++i)
    *number = *number << 8 | digits.data[i];
  return true;
}

/* Takes a length of `width` bytes, and then so many bytes. */
bool
take_field(struct span *from, size_t width, struct span *field)
{
  size_t len;
  return take_number(from, width, &len) && take(from, len, field);
}

struct span
content(const struct buffer *buffer)
{
  const uint8_t *first = buffer->data ? buffer->data + buffer->start : NULL;
  return (struct span){first, buffer->end - buffer->start};
}

/* Adds `len` bytes for the caller to fill. NULL if there is no memory. */
uint8_t *
extend(struct buffer *buffer, size_t len)
{
  if (len > buffer->room - buffer->end && buffer->start) {
    buffer->end -= buffer->start;
    memmove(buffer->data, buffer->data + buffer->start, buffer->end);
    buffer->start = 0;
  }
  if (len > buffer->room - buffer->end || !buffer->data) {
    const size_t room = 2 * buffer->end + len + 256;
    uint8_t *data = realloc(buffer->data, room);
    if (!data) {
      buffer->is_spoilt = true;
      return NULL;
    }
    buffer->data = data;
    buffer->room = room;
  }
  buffer->end += len;
  return buffer->data + buffer->end - len;
}

void
put(struct buffer *buffer, const void *bytes, size_t len)
{
  uint8_t *place = len ? extend(buffer, len) : NULL;
  if (place)
    memcpy(place, bytes, len);
}

static void
write_number(uint8_t *place, size_t width, size_t number)
{
  for (; place && width--; number >>= 8)
    place[width] = (uint8_t)number;
}

void
put_number(struct buffer *buffer, size_t width, size_t number)
{
  write_number(extend(buffer, width), width, number);
}

/* Leaves room for a length. Returns what end_field() needs to fill it in. */
size_t
begin_field(struct buffer *buffer)
{
  put_number(buffer, LENGTH_WIDTH, 0);
  return content(buffer).len;
}

void
end_field(struct buffer *buffer, size_t begun)
{
  if (!buffer->is_spoilt)
    write_number(buffer->data + buffer->start + begun - LENGTH_WIDTH,
                 LENGTH_WIDTH, content(buffer).len - begun);
}

void
put_field(struct buffer *buffer, struct span field)
{
  put_number(buffer, LENGTH_WIDTH, field.len);
  put(buffer, field.data, field.len);
}

/* Drops bytes from the front. An idle connection thus holds no buffer. */
void
consume(struct buffer *buffer, size_t len)
{
  buffer->start += len;
  if (buffer->start == buffer->end)
    clear(buffer);
}

void
clear(struct buffer *buffer)
{
  free(buffer->data);
  *buffer = (struct buffer){0};
}
