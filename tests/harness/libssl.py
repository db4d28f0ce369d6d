"""A tls node, and Debian's four servers on either libssl, each with the same sites."""

import contextlib
import functools
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from harness.node import Process
from harness.processes import family, is_running, memory
from harness.tools import PLATFORM, ROOT, free_port, is_listening, wait_for
from harness.web import NEW_KEY, Server, WebLab, openssl

TLS_IMAGE = ROOT / "build/image-tls"
LIBSSL = ROOT / "build/libssl"
IS_ROOT = os.geteuid() == 0
# How a P-256 key goes on in DER: its version, and its 32 bytes.
PRIVATE_KEY = re.compile(rb"\x30\x6b\x02\x01\x01\x04\x20(.{32})\xa1\x44\x03\x42", re.S)


@dataclass
class Site:
    name: str
    chain: Path
    key: Path
    asks_clients: bool = False
    # An OCSP response.
    staple: Path | None = None


def ordinary_site(folder, ca, name, **more):
    key, request, chain = (folder / f"{name}.{it}" for it in ("key", "csr", "pem"))
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    openssl("req", "-new", *NEW_KEY, *names, "-keyout", key, "-out", request)
    chain.write_bytes(ca.sign(request))
    return Site(name, chain, key, **more)


class TlsNode(Server):
    @property
    def door(self):
        return f"\0tunic-tls-1-{self.tls_key}"

    def is_open(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.door) == 0

    def start(self):
        super().start()
        wait_for(self.is_open, f"the door of {self.name}")
        return self

    def site(self, name, **more):
        return Site(name, self.dir / "chain.pem", self.dir / "output/key.pem", **more)

    @property
    def enclave(self):
        return family(self.pid)[-1]

    @functools.cached_property
    def private_key(self):
        """From the enclave's memory, which only a simulation lets us read."""
        if PLATFORM == "sgx":
            pytest.skip("needs a SIMULATED enclave")
        public = x509.load_pem_x509_csr(self.csr.read_bytes()).public_key()
        found = (it[1] for part in memory(self.enclave) for it in PRIVATE_KEY.finditer(part))
        numbers = ((it, ec.derive_private_key(int.from_bytes(it), ec.SECP256R1())) for it in found)
        return next(number for number, key in numbers if key.public_key() == public)


class TlsLab(WebLab):
    def accept(self, image):
        measurement = self.measure(image if (image / "bin/tunic-tls").exists() else TLS_IMAGE)
        self.sign(lambda draft: f'{draft}\n[[programs.tls]]\nmeasurement = "{measurement}"\n')

    def other_tls_release(self):
        image = shutil.copytree(TLS_IMAGE, self.dir / "tls2")
        with (image / "bin/tunic-tls").open("ab") as program:
            program.write(b"2")
        self.rebuild_manifest(image)
        return image

    def successor(self, name, of=None):
        self.started.append(TlsNode(self.dir / name))
        return self.started[-1]

    def tls_node(self, name, *names):
        node = self.successor(name)
        node.configure(names=names, listen=None)
        node.init("--role", "tls", *self.new_node_options(name))
        return self.follow(node)


class Front(Process):
    """A server with `sites`. It serves the files of `origin`, and at /tls/ asks for them by TLS.
    The header X-Tls of each reply has what the server knows of the connection."""

    program: Path
    reload_signal: signal.Signals

    def __init__(self, folder, origin, sites, ca=None, drop_in=True, workers=2, extra=()):
        super().__init__(folder)
        if not self.program.exists():
            pytest.skip(f"{self.program.name} is not unpacked; `make libssl-servers` does that")
        folder.mkdir()
        self.origin, self.sites, self.ca, self.workers = origin, sites, ca, workers
        self.extra, self.port, self.conf = list(extra), free_port(), folder / "conf"
        # The system's configuration would change the baseline, and not the enclave.
        self.environment = {"OPENSSL_CONF": os.devnull, "PATH": os.defpath}
        self.environment |= {"LD_LIBRARY_PATH": str(LIBSSL)} if drop_in else {}

    def port_of(self, name):
        return self.port

    def prefix(self):
        return []

    def write(self):
        self.conf.write_text("".join(f"{line}\n" for line in self.lines()))

    def launch(self):
        # Workers that have given up root may not enter a test's folder.
        self.scratch = Path(tempfile.mkdtemp())
        self.scratch.chmod(0o777)
        self.write()
        command = [*self.prefix(), self.program, *self.arguments()]
        return self.spawn(command, env=self.environment, cwd=self.scratch, start_new_session=True)

    def __enter__(self):
        self.launch()
        ports = {self.port_of(site.name) for site in self.sites} or {self.port}

        def is_ready():
            assert self.process.poll() is None, self.log
            return all(map(is_listening, ports))

        try:
            wait_for(is_ready, lambda: self.log, timeout=30)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        doomed = family(self.pid) if self.process.poll() is None else []
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        for pid in filter(is_running, doomed):
            os.kill(pid, signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.scratch)

    def refusal(self):
        """What it says as it refuses to start."""
        self.launch()
        try:
            assert self.process.wait(60) != 0
        finally:
            self.__exit__()
        return self.log

    def reload(self):
        self.write()
        os.kill(self.pid, self.reload_signal)

    def curl(self, name, path, *args, **options):
        port = self.port_of(name)
        way = ["--noproxy", "*", "--resolve", f"{name}:{port}:127.0.0.1", "--max-time", "60"]
        command = ["curl", "-sS", "--cacert", self.ca.root, *way, f"https://{name}:{port}{path}"]
        return subprocess.run([*command, *args], capture_output=True, **options)

    def get(self, name, path="/page", *args):
        done = self.curl(name, path, "--fail", *args)
        assert done.returncode == 0, done.stderr.decode() + self.log
        return done.stdout

    def s_client(self, name, *args, path="/page"):
        """All that it prints, as it asks for a page."""
        command = ["openssl", "s_client", "-connect", f"127.0.0.1:{self.port_of(name)}"]
        command += ["-servername", name, "-CAfile", self.ca.root, "-ign_eof", *args]
        request = f"GET {path} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode()
        plain = {"OPENSSL_CONF": os.devnull, "PATH": os.defpath}
        done = subprocess.run(command, input=request, capture_output=True, timeout=60, env=plain)
        return (done.stdout + done.stderr).decode(errors="replace")

    def connect(self, name, version=ssl.TLSVersion.TLSv1_3, key_log=None):
        context = ssl.create_default_context(cafile=self.ca.root)
        context.maximum_version, context.keylog_filename = version, key_log
        plain = socket.create_connection(("127.0.0.1", self.port_of(name)), timeout=60)
        return context.wrap_socket(plain, server_hostname=name)


class Nginx(Front):
    program = ROOT / "build/debian-nginx/usr/sbin/nginx"
    reload_signal = signal.SIGHUP
    FACTS = (
        "$remote_addr $ssl_protocol $ssl_cipher $ssl_server_name $ssl_alpn_protocol $ssl_curve "
        "$ssl_session_reused $ssl_client_verify $ssl_client_s_dn $ssl_curves $ssl_ciphers"
    )

    def arguments(self):
        return ["-e", "stderr", "-c", self.conf]

    def lines(self):
        yield f"daemon off; pid {self.dir}/pid; worker_processes {self.workers};"
        yield "user nobody nogroup;" if IS_ROOT else ""
        yield "events {} http { access_log off; client_max_body_size 0; keepalive_requests 1000000;"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"):
            yield f"{kind}_temp_path {self.scratch}/{kind};"
        yield f"root {self.origin.pages}; dav_methods PUT; dav_access all:r;"
        yield "types { text/html html; } ssl_protocols TLSv1.2 TLSv1.3;"
        yield from self.extra
        yield from self.servers()
        yield "}"

    def servers(self):
        for site in self.sites:
            yield f"server {{ listen 127.0.0.1:{self.port} ssl http2; server_name {site.name};"
            yield f"ssl_certificate {site.chain}; ssl_certificate_key {site.key};"
            if site.asks_clients:
                yield f"ssl_verify_client on; ssl_client_certificate {self.origin.authorities};"
            if site.staple:
                yield f"ssl_stapling on; ssl_stapling_file {site.staple};"
            yield f'location /facts {{ add_header X-Tls "{self.FACTS}"; }}'
            yield f"location /tls/ {{ proxy_pass https://127.0.0.1:{self.origin.tls_port}/;"
            yield f"proxy_ssl_verify on; proxy_ssl_name {Origin.NAME};"
            yield f"proxy_ssl_trusted_certificate {self.origin.authorities}; }} }}"


class Origin(Nginx):
    """Debian's nginx on Debian's libssl, with files in plain HTTP and in TLS."""

    NAME = "localhost"

    def __init__(self, folder, ca, pages):
        super().__init__(folder, self, [], ca, drop_in=False, workers=1)
        self.site, self.tls_port = ordinary_site(folder, ca, self.NAME), free_port()
        self.pages = Path(tempfile.mkdtemp())
        self.pages.chmod(0o777)
        self.authorities = folder / "authorities.pem"
        self.authorities.write_bytes(ca.root.read_bytes() + ca.issuer.read_bytes())
        for name, content in pages.items():
            self.publish(name, content)

    def publish(self, name, content):
        (self.pages / name).write_bytes(content)
        (self.pages / name).chmod(0o644)
        return self.pages / name

    def servers(self):
        yield f"server {{ listen 127.0.0.1:{self.port}; listen 127.0.0.1:{self.tls_port} ssl;"
        yield f"ssl_certificate {self.site.chain}; ssl_certificate_key {self.site.key};"
        # It stands in for an OCSP responder, to which Apache posts.
        yield "error_page 405 =200 $uri; location /tls/ { rewrite ^/tls(.*) $1; } }"

    def __exit__(self, *_):
        super().__exit__()
        shutil.rmtree(self.pages)


class Apache(Front):
    program = ROOT / "build/debian-apache/usr/sbin/apache2"
    reload_signal = signal.SIGUSR1
    mpm = "event"
    MODULES = "authz_core ssl socache_shmcb headers http2 proxy proxy_http"
    FACTS = "PROTOCOL CIPHER TLS_SNI SESSION_RESUMED CLIENT_VERIFY CLIENT_S_DN SERVER_I_DN_CN"

    def arguments(self):
        return ["-d", self.dir, "-DFOREGROUND", "-f", self.conf]

    def lines(self):
        for it in [f"mpm_{self.mpm}", *self.MODULES.split()]:
            yield f"LoadModule {it}_module {self.program.parent}/../lib/apache2/modules/mod_{it}.so"
        yield "User nobody\nGroup nogroup" if IS_ROOT else ""
        yield f"Listen 127.0.0.1:{self.port} https\nServerName apache.test"
        yield f"DocumentRoot {self.origin.pages}\nDefaultRuntimeDir {self.scratch}"
        yield f"PidFile {self.dir}/pid\nErrorLog {self.log_file}\nMaxKeepAliveRequests 0"
        if self.mpm == "event":
            threads = 64 * self.workers
            yield f"StartServers {self.workers}\nThreadsPerChild 64\nMaxRequestWorkers {threads}"
            yield f"MinSpareThreads {threads}\nMaxSpareThreads {2 * threads}"
        yield f"SSLSessionCache shmcb:{self.scratch}/sessions\nProtocols h2 http/1.1"
        yield f"SSLStaplingCache shmcb:{self.scratch}/staples"
        yield from self.extra
        facts = " ".join(f"%{{SSL_{it}}}s" for it in self.FACTS.split())
        for site in self.sites:
            yield f"<VirtualHost 127.0.0.1:{self.port}>\nServerName {site.name}\nSSLEngine on"
            yield f"SSLCertificateFile {site.chain}\nSSLCertificateKeyFile {site.key}"
            if site.asks_clients:
                yield "SSLVerifyClient require\nSSLVerifyDepth 2"
                yield f"SSLCACertificateFile {self.origin.authorities}"
            if site.staple:
                yield "SSLUseStapling on"
                yield f"SSLStaplingForceURL http://127.0.0.1:{self.origin.port}/{site.staple.name}"
            yield f'<Location /facts>\nHeader set X-Tls "{facts}"\n</Location>'
            yield "SSLProxyEngine on\nSSLProxyVerify require\nSSLProxyVerifyDepth 2"
            yield f"SSLProxyCACertificateFile {self.origin.authorities}"
            yield f"ProxyPass /tls/ https://{Origin.NAME}:{self.origin.tls_port}/"
            yield "</VirtualHost>"


class Haproxy(Front):
    program = ROOT / "build/debian-haproxy/usr/sbin/haproxy"
    reload_signal = signal.SIGUSR2
    FACTS = (
        "src ssl_fc_protocol ssl_fc_cipher ssl_fc_sni ssl_fc_alpn ssl_fc_is_resumed ssl_c_used "
        "ssl_c_verify ssl_c_s_dn"
    )

    def arguments(self):
        return ["-W", "-db", "-f", self.conf]

    def lines(self):
        entries = []
        for site in self.sites:
            both = self.dir / f"{site.name}.pem"
            both.write_bytes(site.chain.read_bytes() + site.key.read_bytes())
            if site.staple:
                shutil.copy(site.staple, f"{both}.ocsp")
            terms = f"[verify required ca-file {self.origin.authorities}]" * site.asks_clients
            entries.append(f"{both} {terms} {site.name}\n")
        (self.dir / "sites").write_text("".join(entries))
        yield f"global\nnbthread {self.workers}\nmaxconn 400"
        # As Debian's own configuration has it.
        yield f"chroot {self.scratch}\nuser nobody\ngroup nogroup" if IS_ROOT else ""
        yield from self.extra
        yield "defaults\nmode http\ntimeout connect 60s\ntimeout client 60s\ntimeout server 60s"
        yield "http-reuse always\nfrontend sites"
        yield f"bind 127.0.0.1:{self.port} ssl crt-list {self.dir}/sites alpn h2,http/1.1"
        facts = " ".join(f"%[{it}]" for it in self.FACTS.split())
        yield "http-request set-var(txn.facts) bool(1) if { path /facts }"
        yield f'http-response set-header X-Tls "{facts}" if {{ var(txn.facts) -m found }}'
        yield "use_backend secure if { path_beg /tls/ }\ndefault_backend plain"
        yield f"backend plain\nserver origin 127.0.0.1:{self.origin.port}"
        yield f"backend secure\nserver origin 127.0.0.1:{self.origin.tls_port} ssl " + (
            f"verify required ca-file {self.origin.authorities} verifyhost {Origin.NAME}"
        )


class Squid(Front):
    """It has neither SNI nor ALPN nor stapling with OpenSSL, so each site has a port."""

    program = ROOT / "build/debian-squid-openssl/usr/sbin/squid"
    reload_signal = signal.SIGHUP
    FACTS = "%>a %ssl::>negotiated_version %ssl::>negotiated_cipher %ssl::>cert_subject"

    def __init__(self, *args, workers=1, **options):
        super().__init__(*args, workers=workers, **options)
        self.ports = {site.name: free_port() for site in self.sites}

    def port_of(self, name):
        return self.ports[name]

    def prefix(self):
        """Several workers start as under the packaged drop-in, and meet in folders of their own."""
        if self.workers == 1:
            return []
        if not IS_ROOT:
            pytest.skip("Squid's workers need root, for a /run of their own")
        script = "mount -t tmpfs none /run; mount -t tmpfs none /dev/shm; mkdir -m 777 /run/squid"
        name = self.program
        if "LD_LIBRARY_PATH" in self.environment:
            name = self.scratch / "squid-worker"
            text = (ROOT / "packaging/libssl/squid-worker").read_text()
            text = text.replace("/usr/lib/tunic-libssl", str(LIBSSL))
            name.write_text(text.replace("/usr/sbin/squid", str(self.program)))
            name.chmod(0o755)
        return ["unshare", "--mount", "bash", "-ec", f'{script}; exec -a "$0" "$@"', name]

    def __enter__(self):
        super().__enter__()
        ports = self.workers * len(self.sites)
        wait_for(lambda: self.log.count("Accepting") >= ports, lambda: self.log)
        return self

    def arguments(self):
        # The name keeps its shared memory apart from that of any other Squid.
        name = f"test{os.getpid()}x{self.port}"
        return ["-N" if self.workers == 1 else "--foreground", "-d1", "-n", name, "-f", self.conf]

    def lines(self):
        for site in self.sites:
            clients = f"clientca={self.origin.authorities} tls-cafile={self.origin.authorities}"
            yield (
                f"https_port 127.0.0.1:{self.ports[site.name]} accel tls-cert={site.chain} "
                f"tls-key={site.key} {clients * site.asks_clients}"
            )
        peer = "parent {} 0 no-query no-digest no-netdb-exchange originserver"
        yield f"cache_peer 127.0.0.1 {peer.format(self.origin.port)} name=plain"
        yield f"cache_peer 127.0.0.1 {peer.format(self.origin.tls_port)} name=secure " + (
            f"tls tls-cafile={self.origin.authorities} ssldomain={Origin.NAME}"
        )
        yield "acl secure urlpath_regex ^/tls/\nacl facts urlpath_regex ^/facts"
        yield "cache_peer_access plain deny secure\ncache_peer_access secure allow secure"
        yield f'reply_header_add X-Tls "{self.FACTS}" facts'
        yield f"workers {self.workers}\nvisible_hostname squid.test\nhttp_access allow all"
        yield "refresh_pattern . 60 100% 60\ndns_nameservers 127.0.0.1\npinger_enable off"
        yield "shutdown_lifetime 0 seconds\npid_filename none\naccess_log none\nmax_filedesc 1024"
        yield "cache_log /dev/null\ncache_effective_user nobody"
        # These are in other packages.
        yield "mime_table /dev/null\nicon_directory /\nunlinkd_program /bin/false"
        yield "logfile_daemon /bin/false"
        yield from self.extra


SERVERS = {"nginx": Nginx, "apache": Apache, "squid": Squid, "haproxy": Haproxy}
