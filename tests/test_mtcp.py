"""mTCP on secureTCP's whole path, against Linux.

Its mends are tested in enclave/stack/mtcp/tests, and tor runs on it in test_tunnel_relay.py.
"""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import layer, lighttpd
from harness.gateway import Gateway
from harness.tools import IMAGE, ROOT, refusal
from harness.tunnel import INNER, tunnel

MTCP_DIR = os.environ.get("MTCP_DIR")
PAGES = {"small": b"A small page.\n", "large": os.urandom(1 << 20)}
LIBRARY = "mtcp/lib/libmtcp.a"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with tunnel(tmp_path_factory.mktemp("tunnel"), lossy=True) as made:
        yield made


@pytest.fixture(scope="module")
def web(path):
    return lighttpd.serve(path, path.folder / "web", PAGES, stack="mtcp")


def fetch(path, node, page):
    with path.outside.connect((node.address, 80)) as connection:
        connection.sendall(f"GET /{page} HTTP/1.0\r\n\r\n".encode())
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[2]


def run_alone(command, **options):
    """Runs a program on mTCP, with no forwarder and no tunnel."""
    with layer.socket_layer() as sockets:
        memory = layer.packet_memory()
        sockets.stack.callback(os.close, memory)
        program = sockets.tunnelled(
            command,
            memory,
            ipv4=INNER,
            stack="mtcp",
            plain=True,
            inside=True,
            counters=False,
            **options,
        )
        output, errors = program.communicate(timeout=120)
        left = sorted(file.name for file in sockets.folder.iterdir())
        return program.returncode, output, errors, left


def link(tree, folder):
    """What the crate's build script says, as it refuses `tree`."""
    scripts = (ROOT / "build/cargo").glob("*/build/tunic-stack-mtcp-*/build-script-build")
    if not (scripts := list(scripts)):
        pytest.skip("mTCP's build script is not built: run `make lint`")
    done = subprocess.run(
        [max(scripts, key=os.path.getmtime)],
        cwd=ROOT / "enclave/stack/mtcp",
        env={**os.environ, "MTCP_DIR": str(tree), "OUT_DIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "mtcp/README.md" in done.stderr, done.stderr
    return done.stderr


@pytest.mark.mtcp
@pytest.mark.parametrize(
    ("page", "requests", "concurrency", "options"),
    [("small", 1000, 50, []), ("small", 2000, 50, ["-k"]), ("large", 20, 4, [])],
    ids=["small", "kept-alive", "large"],
)
def test_lighttpd_serves_apachebench(path, web, page, requests, concurrency, options):
    figures = lighttpd.ab(path, f"http://{web.address}/{page}", requests, concurrency, *options)
    assert figures["HTML transferred"] == requests * len(PAGES[page])


@pytest.mark.mtcp
def test_a_page_stays_intact_under_loss_and_reordering(path, web):
    path.link.loss = path.link.reordering = 0.02
    try:
        is_intact = fetch(path, web, "large") == PAGES["large"]
    finally:
        path.link.loss = path.link.reordering = 0
    assert is_intact and path.link.lost


@pytest.mark.mtcp
def test_it_prints_nothing_and_takes_no_file_thread_or_signal():
    script = """if True:
        import os, socket
        with socket.create_server(("", 80)), socket.create_connection(("%s", 80)):
            print(open("/proc/self/status").read())
            print(*(os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")))
    """
    code, output, errors, left = run_alone(["/usr/bin/python3", "-ISc", script % INNER])
    assert (code, errors, left) == (0, "", ["input"])
    status = dict(re.findall(r"(\w+):\s+(.*)", output))
    is_caught = int(status["SigCgt"], 16) >> (signal.SIGUSR1 - 1) & 1
    assert (status["Threads"], status["VmLck"], is_caught) == ("1", "0 kB", 0)
    # Its log would have a pipe beside the three standard streams.
    assert output.startswith("Name:") and output.count("pipe:") == 3


@pytest.mark.mtcp
def test_only_the_stacks_enclave_has_it():
    def has_it(file):
        return b"mTCP has too little memory" in (IMAGE / file).read_bytes()

    assert has_it("stack/tunic-stack")
    assert not has_it("bin/tor") and not has_it("lib/libtunic_sockets.so")


@pytest.mark.mtcp
def test_a_library_that_would_reach_the_host_is_refused(tmp_path):
    tree = tmp_path / "tree"
    (tree / LIBRARY).parent.mkdir(parents=True)
    for folder in ("mtcp/src", "io_engine"):
        (tree / folder).symlink_to(Path(MTCP_DIR, folder))
    rename = ["objcopy", "--redefine-sym", "perror=syslog"]
    subprocess.run([*rename, Path(MTCP_DIR, LIBRARY), tree / LIBRARY], check=True)
    assert "needs what the enclave does not give it: syslog." in link(tree, tmp_path)


def test_a_wrong_tree_is_refused(tmp_path):
    assert "not an absolute path" in link("mtcp", tmp_path)
    assert f"MTCP_DIR is {tmp_path}, but it has no mtcp/src/include/" in link(tmp_path, tmp_path)
    for header in ("mtcp/src/include/mtcp.h", "io_engine/include/ps.h"):
        (tmp_path / header).parent.mkdir(parents=True)
        (tmp_path / header).touch()
    assert f"it has no {LIBRARY}" in link(tmp_path, tmp_path)


@pytest.mark.without_mtcp
def test_a_build_without_it_says_so_when_it_is_chosen():
    code, _, errors, _ = run_alone(["true"])
    assert code != 0 and "built without mTCP" in errors


@pytest.mark.without_mtcp
def test_a_node_that_chooses_it_in_such_a_build_stops(path, lab, tmp_path):
    node = lab.node("relay")
    node.write_torrc([f"ORPort {INNER}:9001", "SocksPort 0"])
    gateway = Gateway(lab, path.gateway, tmp_path / "gateway")
    gateway.assign(node, INNER, socket=path.forwarder.socket, stack="mtcp")
    assert "built without mTCP" in refusal("run", node.dir)
