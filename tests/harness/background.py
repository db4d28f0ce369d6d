"""Work on a thread of its own, for as long as a `with` block lasts."""

import contextlib
import threading

# A server notices its shutdown only this often.
POLL_SECONDS = 0.02


@contextlib.contextmanager
def repeating(step):
    """Calls `step` again and again."""

    def loop():
        while not is_over.is_set():
            step()

    is_over, thread = threading.Event(), threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextlib.contextmanager
def serving(server):
    """Runs a server of `socketserver`, and closes it at the end."""
    with server:
        threading.Thread(target=server.serve_forever, args=[POLL_SECONDS], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
