"""The manifest grants only what is listed here, and the image that it describes works."""

import contextlib
import errno
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TEMPLATE = (ROOT / "manifests/tor.manifest.template").read_text()
TEMPLATES = {"tor": TEMPLATE, "lighttpd": (ROOT / "manifests/web.manifest.template").read_text()}
each_template = pytest.mark.parametrize("program", TEMPLATES)

# Settings that give the host a way in, and why each is accepted.
EXPLAINED = {
    ("sgx.allowed_files", "file:input/"): "torrc, policy and collateral, all checked inside",
    ("sgx.allowed_files", "file:output/"): "evidence, logs and metrics, which are public",
    ("sgx.allowed_files", "file:seal/"): "the record that the program itself seals",
    ("sgx.allowed_files", "dev:input/sockets"): "the socket layer copies once, then checks",
    ("sgx.allowed_files", "dev:input/packets"): "likewise, and it holds only the tunnel's messages",
    ("loader.env.LD_PRELOAD", "/image/lib/libtunic_sockets.so"): "the socket layer, a trusted file",
    (
        "loader.env.LD_PRELOAD",
        "/image/lib/libtunic_web.so /image/lib/libtunic_sockets.so",
    ): "the web server's node and the socket layer, both trusted files",
    ("loader.env.TUNIC_SOCKETS", "/shared/sockets"): "where the socket layer finds its helper",
    ("loader.env.TUNIC_PACKETS", "/shared/packets"): "and where it finds the forwarder",
    ("sys.experimental__enable_flock", True): "tor needs it, and the lock never leaves the enclave",
}

# Settings that are safe with these values alone.
REQUIRED = {
    "fs.root.type": "tmpfs",
    "loader.log_level": "error",
    "sgx.debug": False,
    "sgx.remote_attestation": "dcap",
    "sys.disallow_subprocesses": True,
    "sys.enable_sigterm_injection": False,
}

# Keys that open nothing, whatever their value. Any other key is refused, so a
# dangerous one that a later Gramine adds needs no entry.
HARMLESS = {
    "fs.start_dir",
    "libos.entrypoint",
    "loader.argv",
    "loader.entrypoint.sha256",
    "loader.entrypoint.uri",
    "loader.env.LD_LIBRARY_PATH",
    "loader.env.MALLOC_ARENA_MAX",
    "loader.gid",
    "loader.uid",
    "sgx.enclave_size",
    "sgx.max_threads",
    "sgx.trusted_files",
    "sys.fds.limit",
    "sys.stack.size",
}

PLAIN_MOUNTS = {"file:image/bin", "file:image/lib", "file:input", "file:output", "file:seal"}


def settings(table, prefix=""):
    """Yield (dotted key, value), once for each item of a list."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from settings(value, f"{prefix}{name}.")
        else:
            for item in value if isinstance(value, list) else [value]:
                yield prefix + name, item


def mount_is_safe(mount):
    match mount:
        case {"type": "tmpfs"}:
            return True
        case {"type": "encrypted", "key_name": "state", "enable_recovery": True}:
            return not mount["uri"].startswith("file:/")
        case {"type": "untrusted_shm"}:
            return (mount["path"], mount["uri"]) == ("/shared", "dev:input")
        case _:
            return mount.get("type", "chroot") == "chroot" and mount["uri"] in PLAIN_MOUNTS


def objections(text):
    """The keys of a manifest that are unsafe, unknown or missing."""
    found = list(settings(tomllib.loads(text)))
    refused = {key for key, value in REQUIRED.items() if (key, value) not in found}
    for key, value in found:
        if key == "fs.mounts":
            safe = mount_is_safe(value)
        else:
            safe = key in HARMLESS or key in REQUIRED or (key, value) in list(EXPLAINED)
        if not safe:
            refused.add(key)
    return refused


@each_template
def test_every_insecure_setting_is_explained(program):
    assert objections(TEMPLATES[program]) == set()


def test_no_explanation_outlives_its_setting():
    found = [each for text in TEMPLATES.values() for each in settings(tomllib.loads(text))]
    assert [setting for setting in EXPLAINED if setting not in found] == []


@each_template
def test_the_platform_is_the_only_thing_that_templating_changes(program):
    text = TEMPLATES[program]
    assert tomllib.loads(text)["loader"]["argv"] == [program, "--enclave", "{{ platform }}"]
    assert (text.count("{{"), text.count("{%"), text.count("{#")) == (1, 0, 0)


@each_template
def test_no_host_path_is_measured(program):
    assert "file:/" not in TEMPLATES[program]


def test_lighttpd_is_debians_byte_for_byte():
    image, debian = ROOT / "build/image-web", ROOT / "build/debian-lighttpd/usr"
    assert (image / "bin/lighttpd").read_bytes() == (debian / "sbin/lighttpd").read_bytes()
    modules = sorted(image.glob("lib/mod_*"))
    assert [module.stem for module in modules] == ["mod_openssl", "mod_proxy", "mod_sockproxy"]
    for module in modules:
        assert module.read_bytes() == (debian / "lib/lighttpd" / module.name).read_bytes()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("loader.insecure__use_cmdline_argv", "true"),
        ("loader.insecure__use_host_env", "true"),
        ("loader.env_src_file", '"file:input/env"'),
        ("loader.log_file", '"output/gramine.log"'),
        ("fs.insecure__keys.state", '"00"'),
        ("sgx.file_check_policy", '"allow_all_but_log"'),
        ("sgx.insecure__rpc_thread_num", "4"),
        ("sgx.profile.enable", '"all"'),
        ("sgx.seal_key.flags_mask", '"0x0"'),
        ("sys.allowed_ioctls", "[{ request_code = 1 }]"),
        ("sys.debug__mock_syscalls", '[{ name = "getrandom" }]'),
    ],
)
def test_an_added_insecure_key_is_refused(key, value):
    table, name = key.split(".", 1)
    changed = TEMPLATE.replace(f"[{table}]\n", f"[{table}]\n{name} = {value}\n")
    assert objections(changed) == {key}


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("debug = false", "debug = true", "sgx.debug"),
        ('"error"', '"trace"', "loader.log_level"),
        ('"file:seal/"', '"file:seal/", "file:image/"', "sgx.allowed_files"),
        ('= "4"', "= { passthrough = true }", "loader.env.MALLOC_ARENA_MAX.passthrough"),
        ('root = { type = "tmpfs" }', "", "fs.root.type"),
        ("enable_recovery = true", "enable_recovery = false", "fs.mounts"),
        ('key_name = "state"', 'key_name = "_sgx_mrsigner"', "fs.mounts"),
        ('"/shared", uri', '"/node/sealed/keys", uri', "fs.mounts"),
        ("/image/lib/libtunic", "/node/input/libtunic", "loader.env.LD_PRELOAD"),
        ('work", type = "tmpfs"', 'work", uri = "file:work"', "fs.mounts"),
        ('uri = "file:input"', 'uri = "file:input", type = "untrusted_shm"', "fs.mounts"),
    ],
)
def test_a_weakened_setting_is_refused(old, new, key):
    assert objections(TEMPLATE.replace(old, new)) == {key}


# The rest puts a small program in tor's place. It answers one line for each
# request, with the result or with "errno N".
PROBE = r"""
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define IS(name) (!strcmp(verb, name))

int main(int argc, char **argv, char **env) {
  char line[256], verb[256], a[256], b[256];
  while (fgets(line, sizeof line, stdin) && sscanf(line, "%s %s %s", verb, a, b) > 0) {
    int r = 0, fd = -1;
    struct stat st;
    struct rlimit limit;
    if (IS("argv")) for (int i = 0; i < argc; i++) printf("%s ", argv[i]);
    if (IS("env")) for (char **e = env; *e; e++) printf("%s ", *e);
    if (IS("cwd")) printf("%s", getcwd(a, sizeof a));
    if (IS("fds") && !(r = getrlimit(RLIMIT_NOFILE, &limit))) printf("%lu", limit.rlim_cur);
    if (IS("mode") && !(r = stat(a, &st))) printf("%o %u", st.st_mode & 0777, st.st_uid);
    if (IS("mkdir")) r = mkdir(a, 0700);
    if (IS("rename")) r = rename(a, b);
    if (IS("fork") && !(r = fork())) _exit(0);
    if (IS("flock") && (r = fd = open(a, O_RDWR | O_CREAT, 0600)) >= 0) r = flock(fd, LOCK_EX);
    if (IS("write") && (r = fd = open(a, O_WRONLY | O_CREAT | O_TRUNC, 0600)) >= 0)
      r = write(fd, b, strlen(b));
    if (IS("read") && (r = fd = open(a, O_RDONLY)) >= 0)
      while ((r = read(fd, b, sizeof b)) > 0) printf("%.*s", r, b);
    if (IS("list")) {
      struct dirent **names;
      r = scandir(a, &names, NULL, alphasort);
      for (int i = 0; i < r; i++) if (*names[i]->d_name != '.') printf("%s ", names[i]->d_name);
    }
    if (r < 0) printf("errno %d", errno);
    if (fd >= 0) close(fd);
    puts("");
    fflush(stdout);
  }
}
"""

needs_gramine = pytest.mark.skipif(
    not shutil.which("gramine-direct"), reason="Gramine is not on PATH"
)
needs_signer = pytest.mark.skipif(
    not shutil.which("gramine-sgx-sign"), reason="Gramine's SGX tools are not on PATH"
)


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    program = tmp_path_factory.mktemp("probe") / "probe"
    subprocess.run(["gcc", "-xc", "-o", program, "-"], input=PROBE, text=True, check=True)
    return program


def update_image(program, image, **options):
    subprocess.run([ROOT / "scripts/update-image", program, image], check=True, **options)
    return image


@pytest.fixture(scope="module")
def probe_image(probe):
    return update_image(probe, probe.parent / "image")


def test_stripping_keeps_relocated_data_read_only_and_zeroes_the_build_id():
    for file in [ROOT / "build/image/bin/tor", *ROOT.glob("build/image*/lib/libtunic*")]:
        shown = subprocess.check_output(["readelf", "--segments", "--notes", file], text=True)
        assert "GNU_RELRO" in shown and "Build ID: 0000000000000000" in shown, file


@contextlib.contextmanager
def running(image, folder):
    """Start an image as a node is started, and yield a function that asks the probe."""
    for name in ("input", "output", "seal", "sealed"):
        (folder / name).mkdir(parents=True)
    (folder / "image").symlink_to(image)
    with subprocess.Popen(
        ["image/gramine/direct/loader", "image/gramine/direct/libpal.so", "init", "image/tor"],
        cwd=folder,
        env={"FROM_THE_HOST": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def ask(request):
            print(request, file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, f"Gramine stopped at: {request}"
            return answer.strip()

        yield ask


@pytest.fixture
def ask(probe_image, tmp_path):
    with running(probe_image, tmp_path) as ask:
        yield ask


@needs_gramine
def test_the_program_starts_with_what_the_manifest_fixes(ask):
    assert ask("argv") == "tor --enclave direct"
    assert sorted(ask("env").split()) == [
        "LD_LIBRARY_PATH=/image/lib",
        "LD_PRELOAD=/image/lib/libtunic_sockets.so",
        "MALLOC_ARENA_MAX=4",
        "TUNIC_PACKETS=/shared/packets",
        "TUNIC_SOCKETS=/shared/sockets",
    ]
    assert ask("cwd") == "/node"
    assert ask("fds") == "65535"
    assert ask("fork").startswith("errno")


@needs_gramine
def test_only_the_named_host_folders_are_visible(ask, tmp_path):
    (tmp_path / "stray").write_text("from the host")
    assert ask("list /") == "dev image node proc shared sys"
    assert ask("list /node") == "input output seal sealed work"
    assert ask("list /image") == "bin lib"
    assert ask("list /image/bin") == "tor"
    assert (
        ask("list /image/lib") == "ld-linux-x86-64.so.2 libc.so.6 libgcc_s.so.1 libtunic_sockets.so"
    )
    assert ask("write /image/bin/tor x") == f"errno {errno.EACCES}"


@needs_gramine
@pytest.mark.parametrize("folder", ["input", "output", "seal"])
def test_a_plain_file_can_be_replaced_by_rename(ask, tmp_path, folder):
    for content in ("first", "second"):
        assert ask(f"write {folder}/new {content}") == ""
        assert ask(f"rename {folder}/new {folder}/file") == ""
        assert (tmp_path / folder / "file").read_text() == content


@needs_gramine
def test_an_input_that_the_host_replaces_is_read_anew(ask, tmp_path):
    assert ask("read input/policy") == f"errno {errno.ENOENT}"
    for content in ("first", "a-longer-second", "3"):
        (tmp_path / "new").write_text(content)
        (tmp_path / "new").rename(tmp_path / "input/policy")
        assert ask("read input/policy") == content


@needs_gramine
def test_the_work_folder_serves_as_a_data_directory(ask, tmp_path):
    for request in ("mkdir work/d", "flock work/d/lock", "write work/d/a text"):
        assert ask(request) == ""
    assert ask("rename work/d/a work/d/b") == ""
    assert ask("read work/d/b") == "text"
    assert ask("mode work/d") == "700 1000"
    assert not (tmp_path / "work").exists()


@needs_gramine
def test_sealed_files_need_the_key_and_are_encrypted(ask, tmp_path):
    assert ask("write sealed/early marker").startswith("errno")
    assert ask("write /dev/attestation/keys/state 0123456789abcdef") == ""
    assert ask("write sealed/file marker") == ""
    assert ask("read sealed/file") == "marker"
    assert b"marker" not in (tmp_path / "sealed/file").read_bytes()


def tampered_copy(image, copy):
    shutil.copytree(image, copy)
    with (copy / "bin/tor").open("ab") as program:
        program.write(b"\0")
    return copy


@needs_gramine
def test_a_changed_program_runs_only_under_a_new_manifest(probe_image, tmp_path):
    copy = tampered_copy(probe_image, tmp_path / "copy")
    with running(copy, tmp_path / "a") as ask, pytest.raises((AssertionError, BrokenPipeError)):
        ask("cwd")
    subprocess.run([copy / "render"], check=True)
    with running(copy, tmp_path / "b") as ask:
        assert ask("cwd") == "/node"


@needs_signer
def test_the_measurement_follows_the_files_and_not_the_folder_or_key(probe_image, tmp_path):
    def sign(image, *options):
        subprocess.run([image / "sign", *options], check=True)
        sigstruct = (image / "tor.sig").read_bytes()
        mrenclave, debug = sigstruct[960:992], bool(sigstruct[928] & 2)
        return mrenclave, debug

    one, other = (shutil.copytree(probe_image, tmp_path / name) for name in ("one", "other"))
    mrenclave, debug = sign(one)
    assert not debug
    assert "file:/" not in (one / "tor.manifest.sgx").read_text()
    assert tomllib.loads((one / "tor.manifest.sgx").read_text())["loader"]["argv"][-1] == "sgx"
    assert sign(other) == (mrenclave, False)
    assert sign(other, "--debug")[1]
    assert sign(tampered_copy(one, tmp_path / "tampered"))[0] != mrenclave


def test_an_image_is_replaced_only_when_it_changes_even_while_it_runs(probe, tmp_path):
    program = update_image(probe, tmp_path / "image") / "bin/tor"
    inode = program.stat().st_ino
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        update_image(probe, tmp_path / "image")
        assert program.stat().st_ino == inode
        update_image("/bin/true", tmp_path / "image")
        assert program.stat().st_ino != inode
        assert node.communicate(b"argv\n")[0].split() == [bytes(program)]


@needs_gramine
def test_an_image_gains_its_runtime_when_gramine_appears(probe, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for tool in Path("/usr/bin").iterdir():
        if not tool.name.startswith("gramine"):
            (tools / tool.name).symlink_to(tool)
    image = update_image(probe, tmp_path / "image", env=os.environ | {"PATH": str(tools)})
    assert (image / "bin/tor").exists()
    assert os.listdir(image / "lib") == ["libtunic_sockets.so"]
    update_image(probe, image)
    assert (image / "tor.manifest").exists()
    assert not any(file.is_symlink() for file in image.rglob("*"))
