/* The control socket's place in the file system. */

#pragma once

/* Listens at `path`, in place of a dead forwarder's socket. Exits if it cannot,
 * or if a live one is there. The socket is removed when the process exits. */
int listener_open(const char *path);

/* Tells whoever started us, systemd or not, that nodes can attach. */
void listener_announce(void);
