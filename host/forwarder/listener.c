#include "listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "log.h"

static struct sockaddr_un place = {.sun_family = AF_UNIX};

static void
remove_socket(void)
{
  unlink(place.sun_path);
}

/* Holds a lock beside the socket until the process ends, however it does. */
static void
claim(const char *path)
{
  char name[sizeof place.sun_path + sizeof ".lock"];
  snprintf(name, sizeof name, "%s.lock", path);
  int lock = open(name, O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  if (lock < 0)
    die("cannot make %s: %s; give --socket a folder that this user may write",
        name, strerror(errno));
  if (flock(lock, LOCK_EX | LOCK_NB) < 0)
    die("another forwarder serves %s; stop it, or give another --socket", path);
}

int
listener_open(const char *path)
{
  if (!*path || strlen(path) >= sizeof place.sun_path)
    die("--socket takes a path of 1 to %zu bytes", sizeof place.sun_path - 1);
  strcpy(place.sun_path, path);
  claim(path);
  struct stat old;
  if (lstat(path, &old) == 0 && !S_ISSOCK(old.st_mode))
    die("%s is not a socket; move it, or give another --socket", path);
  remove_socket();

  int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  /* Our user and our group may connect. */
  mode_t mask = umask(0117);
  if (listener < 0 || bind(listener, (void *)&place, sizeof place) < 0 ||
      listen(listener, SOMAXCONN) < 0)
    die("cannot listen at %s: %s", path, strerror(errno));
  umask(mask);
  atexit(remove_socket);
  return listener;
}

void
listener_announce(void)
{
  puts("ready");
  fflush(stdout);

  struct sockaddr_un systemd = {.sun_family = AF_UNIX};
  const char *path = getenv("NOTIFY_SOCKET");
  if (!path || strlen(path) >= sizeof systemd.sun_path)
    return;
  strcpy(systemd.sun_path, path);
  if (*path == '@')
    systemd.sun_path[0] = 0;
  size_t length = offsetof(struct sockaddr_un, sun_path) + strlen(path);
  int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
  if (sendto(fd, "READY=1", 7, 0, (void *)&systemd, (socklen_t)length) < 0)
    say("cannot notify systemd at %s: %s", path, strerror(errno));
  close(fd);
}
