"""The manifest grants only what is listed here."""

import re
import tomllib

import pytest
from harness.tools import ROOT

TEMPLATE = (ROOT / "manifests/tor.manifest.template").read_text()
NAMES = {"tor": "tor", "lighttpd": "web", "tunic-tls": "tls", "tunic-stack": "stack"}
TEMPLATES = {
    program: (ROOT / f"manifests/{name}.manifest.template").read_text()
    for program, name in NAMES.items()
}
each_template = pytest.mark.parametrize("program", TEMPLATES)

# Settings that give the host a way in, and why each is accepted.
EXPLAINED = {
    ("sgx.allowed_files", "file:input/"): "torrc, policy and collateral, all checked inside",
    ("sgx.allowed_files", "file:output/"): "evidence, logs and metrics, which are public",
    ("sgx.allowed_files", "file:seal/"): "the record that the program itself seals",
    ("sgx.allowed_files", "dev:input/sockets"): "the socket layer copies once, then checks",
    ("sgx.allowed_files", "file:input/cpu.json"): "the simulated CPU, which hardware never reads",
    ("sgx.allowed_files", "dev:input/stack"): "copied once, and holds only sealed batches",
    ("sgx.allowed_files", "dev:input/packets"): "likewise, and it holds only the tunnel's messages",
    ("loader.env.LD_PRELOAD", "/image/lib/libtunic_sockets.so"): "the socket layer, a trusted file",
    (
        "loader.env.LD_PRELOAD",
        "/image/lib/libtunic_web.so /image/lib/libtunic_sockets.so",
    ): "the web server's node and the socket layer, both trusted files",
    ("loader.env.TUNIC_SOCKETS", "/shared/sockets"): "where the socket layer finds its helper",
    ("loader.env.TUNIC_STACK", "/shared/stack"): "where a program and its stack find each other",
    ("loader.env.TUNIC_PACKETS", "/shared/packets"): "and where the stack finds the forwarder",
    ("sys.experimental__enable_flock", True): "tor needs it, and the lock never leaves the enclave",
}

# Settings that are safe with these values alone.
REQUIRED = {
    "fs.root.type": "tmpfs",
    "loader.log_level": "error",
    "sgx.debug": False,
    "sgx.remote_attestation": "none",
    "sys.disallow_subprocesses": True,
    "sys.enable_sigterm_injection": False,
}

# Keys that open nothing, whatever their value. Any other key is refused, so a
# dangerous one that a later Gramine adds needs no entry.
HARMLESS = {
    "fs.start_dir",
    "libos.check_invalid_pointers",
    "libos.entrypoint",
    "loader.argv",
    "loader.entrypoint.sha256",
    "loader.entrypoint.uri",
    "loader.env.GLIBC_TUNABLES",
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

PLAIN_MOUNTS = {
    "file:image/bin",
    "file:image/lib",
    "file:image/stack",
    "file:input",
    "file:output",
    "file:seal",
}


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
    assert re.findall(r"\{[{%#].*?\}", text) == ["{{ platform }"] * text.count("{{ platform }}")


@pytest.mark.parametrize("program", ["tor", "lighttpd"])
def test_a_program_pins_its_stack_and_shares_nothing_with_the_forwarder(program):
    sgx = tomllib.loads(TEMPLATES[program])["sgx"]
    assert "file:image/stack/{{ platform }}.pin" in sgx["trusted_files"]
    assert "dev:input/packets" not in sgx["allowed_files"]


@each_template
def test_no_host_path_is_measured(program):
    assert "file:/" not in TEMPLATES[program]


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
