"""Debian's Apache and Squid on loopback, as the servers behind a web node."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from harness.node import Process
from harness.tools import ROOT, free_port, is_listening, wait_for

APACHE = ROOT / "build/debian-apache/usr"
SQUID = ROOT / "build/debian-squid/usr"


class Backend(Process):
    def __init__(self, folder):
        super().__init__(folder)
        folder.mkdir()
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    @contextlib.contextmanager
    def running(self, command, lines):
        if not command[0].exists():
            pytest.skip(f"{command[0].name} is not unpacked; `make web-backends` does that")
        (self.dir / "conf").write_text("".join(f"{line}\n" for line in lines))
        self.spawn([*command, "-f", self.dir / "conf"], start_new_session=True)
        try:
            wait_for(lambda: is_listening(self.port) or self.process.poll() is not None, self.name)
            assert self.process.poll() is None, self.log
            yield self
        finally:
            self.process.terminate()
            self.process.wait(60)


@contextlib.contextmanager
def apache(folder, pages):
    """Serves `pages`, and at /echo a request's own body. Its log has a line for each request."""
    server = Backend(folder)
    modules = ["mpm_event", "authz_core", "dir", "reflector"]
    # Started by root it becomes nobody, who may not enter a test's folder.
    with tempfile.TemporaryDirectory() as documents:
        os.chmod(documents, 0o755)
        for name, content in pages.items():
            page = Path(documents, name)
            page.write_bytes(content)
            page.chmod(0o644)
        lines = [
            *(f"LoadModule {it}_module {APACHE}/lib/apache2/modules/mod_{it}.so" for it in modules),
            *(["User nobody", "Group nogroup"] if os.geteuid() == 0 else []),
            f"Listen {server.address}",
            "ServerName apache.test",
            f"DocumentRoot {documents}",
            f"DefaultRuntimeDir {folder}",
            f"PidFile {folder}/pid",
            f"ErrorLog {server.log_file}",
            f'CustomLog {server.log_file} "%r %>s for=%{{X-Forwarded-For}}i '
            'proto=%{X-Forwarded-Proto}i host=%{Host}i"',
            "StartServers 1",
            "<Location /echo>",
            "SetHandler reflector",
            "</Location>",
        ]
        with server.running([APACHE / "sbin/apache2", "-d", folder, "-DFOREGROUND"], lines):
            yield server


def squid(folder):
    """A forward proxy to loopback, which caches in memory."""
    server = Backend(folder)
    lines = [
        f"http_port {server.address}",
        "visible_hostname squid.test",
        "http_access allow to_localhost",
        "http_access deny all",
        "refresh_pattern . 60 100% 60",
        "dns_nameservers 127.0.0.1",
        "pinger_enable off",
        "shutdown_lifetime 0 seconds",
        "pid_filename none",
        "access_log none",
        "cache_log /dev/null",
        # These are in other packages.
        "mime_table /dev/null",
        "icon_directory /",
        "unlinkd_program /bin/false",
        "logfile_daemon /bin/false",
    ]
    # The name keeps its shared memory apart from that of any other Squid.
    return server.running([SQUID / "sbin/squid", "-N", "-d1", "-n", f"test{os.getpid()}"], lines)
