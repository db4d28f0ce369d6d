"""A web server in an enclave, a CA for it, and a lab whose policy accepts it."""

import json
import shutil
import socket
import ssl
import subprocess

from harness.lab import Lab
from harness.node import Node
from harness.processes import family, is_running
from harness.tools import PLATFORM, ROOT, free_port, tunic, wait_for

WEB_IMAGE = ROOT / "build/image-web"
NAME = "web.test"
NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]


def openssl(*args, **options):
    command = ["openssl", *map(str, args)]
    done = subprocess.run(command, capture_output=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Authority:
    """A root and an intermediate, as a public CA has."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.root, self.issuer = folder / "root.pem", folder / "issuer.pem"
        root_key, self.key = folder / "root.key", folder / "issuer.key"
        new = ["req", "-x509", *NEW_KEY, "-days", 30, "-addext", "keyUsage=keyCertSign"]
        openssl(*new, "-subj", "/CN=Test root", "-keyout", root_key, "-out", self.root)
        under_root = ["-CA", self.root, "-CAkey", root_key]
        openssl(*new, *under_root, "-subj", "/CN=Test CA", "-keyout", self.key, "-out", self.issuer)

    def sign(self, csr, *args, days=7, env=None):
        """The leaf and the intermediate."""
        by = ["-CA", self.issuer, "-CAkey", self.key, "-days", days, "-copy_extensions", "copy"]
        return openssl("x509", "-req", "-in", csr, *by, *args, env=env) + self.issuer.read_bytes()


class Server(Node):
    def __init__(self, folder):
        super().__init__(folder)
        self.port = free_port()
        self.settings = {"names": [NAME], "listen": [f"127.0.0.1:{self.port}"]}
        self.authority = None

    def configure(self, **settings):
        """Rewrites web.toml. None removes a setting."""
        self.settings = {k: v for k, v in (self.settings | settings).items() if v is not None}
        lines = [f"{k} = {json.dumps(v, default=str)}\n" for k, v in self.settings.items()]
        self.dir.mkdir(exist_ok=True, mode=0o700)
        (self.dir / "web.toml").write_text("".join(lines))

    @property
    def csr(self):
        return self.dir / "output/request.csr"

    @property
    def tls_key(self):
        return self.status["identity"]["tls_key"]

    def kill(self):
        """Returns once the folder and the port are free."""
        doomed = family(self.pid) if self.process and self.process.poll() is None else []
        super().kill()
        wait_for(lambda: not any(map(is_running, doomed)), f"{self.name} to die")

    def offer_chain(self, pem):
        (self.dir / "chain.new").write_bytes(pem)
        (self.dir / "chain.new").rename(self.dir / "chain.pem")

    def certify(self, authority):
        self.offer_chain(authority.sign(self.csr))
        self.authority = authority
        if self.process and self.process.poll() is None:
            tunic("reload", self.dir)
        return self

    def curl(self, path, *args):
        trust = ["--cacert", self.authority.root] if self.authority else ["--insecure"]
        way = ["--noproxy", "*", "--resolve", f"{NAME}:{self.port}:127.0.0.1", "--max-time", "60"]
        url = f"https://{NAME}:{self.port}{path}"
        return subprocess.run(["curl", "-sS", *trust, *way, url, *args], capture_output=True)

    def get(self, path, *args):
        done = self.curl(path, "--fail", *args)
        assert done.returncode == 0, done.stderr.decode() + self.log
        return done.stdout

    def code(self, path, *args):
        """The HTTP status."""
        return int(self.curl(path, "-o", "/dev/null", "-w", "%{http_code}", *args).stdout)

    def s_client(self, *args, send=b""):
        trust = ["-CAfile", self.authority.root] if self.authority else []
        name = [] if "-servername" in args else ["-servername", NAME]
        command = ["openssl", "s_client", "-connect", f"127.0.0.1:{self.port}", *name, *trust]
        done = subprocess.run([*command, *args], input=send, capture_output=True, timeout=60)
        return (done.stdout + done.stderr).decode(errors="replace")

    def connect(self, key_log=None, alpn=()):
        """An open TLS connection."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.keylog_filename = key_log
        context.set_alpn_protocols(alpn)
        if self.authority:
            context.load_verify_locations(self.authority.root)
        else:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        return context.wrap_socket(plain, server_hostname=NAME)


class WebLab(Lab):
    @classmethod
    def create(cls, folder, platform=PLATFORM):
        lab = super().create(folder, platform)
        lab.accept(WEB_IMAGE)
        return lab

    def accept(self, image):
        entry = f'\n[[programs.web]]\nmeasurement = "{self.measure(image)}"\n'
        self.sign(lambda draft: draft + entry)

    def other_web_release(self, name="web2", edit=lambda library: library + b"\0"):
        """An image that differs from ours in our library."""
        image = shutil.copytree(WEB_IMAGE, self.dir / name)
        library = image / "lib/libtunic_web.so"
        library.write_bytes(edit(library.read_bytes()))
        self.rebuild_manifest(image)
        return image

    def successor(self, name, of=None):
        """A server that does not exist yet. It takes the place of another, if there is one."""
        server = Server(self.dir / name)
        if of:
            server.port, server.settings, server.authority = of.port, of.settings, of.authority
        self.started.append(server)
        return server

    def server(self, name, cpu=None, **settings):
        """An initialised server, which follows the lab's policy and collateral."""
        server = self.successor(name)
        server.configure(**settings)
        server.init("--role", "web", *self.new_node_options(name, cpu))
        return self.follow(server)
