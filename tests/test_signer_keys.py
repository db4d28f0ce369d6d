"""A signer's key: out of git's reach, and under a passphrase."""

import os
import pty
import subprocess
import termios
from pathlib import Path

import pytest
from harness.signers import KEY, POLICY, fails, policy
from harness.tools import TUNIC, tunic, wait_for

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

SECRET = " grüne Zwiebel 42"
SIGN = ("sign", POLICY, "--key", KEY)
# The first test vector of RFC 8032.
SEED = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"
PUBLIC = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"


def run(*command):
    return subprocess.run(command, check=True, capture_output=True).stdout


def in_file(text, name="secret"):
    Path(name).write_bytes(text.encode())
    return name


def at_a_terminal(args, *answers):
    """Types each answer at its prompt. Returns the exit status and all that was shown."""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", TUNIC, "policy", *args]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    os.set_blocking(ours, False)
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb"):
        shown = bytearray()

        def shows(prompt):
            shown.extend(terminal.read() or b"")
            assert process.poll() is None, shown
            return prompt.encode() in shown and not termios.tcgetattr(ours)[3] & termios.ECHO

        for prompt, answer in answers:
            wait_for(lambda prompt=prompt: shows(prompt), prompt)
            terminal.write(f"{answer}\n".encode())
        return process.wait(120), (shown + (terminal.read() or b"")).decode()


def test_git_adds_everything_but_the_keys():
    Path(".gitignore").write_text("mine")
    policy("init", "net")
    for name in ("bob", "#odd [name]* "):
        policy("keygen", name)
    for name in ("mine", "#odd n "):
        Path(name).touch()
    run("git", "init")
    run("git", "add", ".")
    added = set(run("git", "ls-files").decode().splitlines())
    assert added == {".gitignore", "#odd n ", "net/.gitignore", POLICY, "net/policy.toml"}


def test_a_script_makes_and_uses_an_encrypted_key():
    policy("init", "net", "--passphrase-file", in_file(f"\ufeff{SECRET}\r\nmore"))
    assert Path(KEY).stat().st_mode & 0o077 == 0
    fails("use --passphrase-file", "policy", *SIGN)
    fails("passphrase is wrong", "policy", *SIGN, "--passphrase-file", in_file("no", "wrong"))
    both = ["--passphrase-file", "wrong", "--passphrase-file", "/dev/stdin"]
    assert policy(*SIGN, *both, input=SECRET)["ok"]
    assert policy("init", "other", "--key", KEY, "--passphrase-file", "secret")["ok"]
    for text, words in [("\n", "holds no passphrase"), ("a\0b", "is text"), ("a" * 1001, "1000")]:
        fails(words, "policy", "keygen", "new", "--passphrase-file", in_file(text, "bad"))


def test_a_plain_key_gets_a_passphrase_in_a_form_that_openssl_opens():
    Path("vault").mkdir()
    plain = f"tunic-policy-secret-key-1 {SEED}\n"
    Path("key").symlink_to(in_file(plain, "vault/key"))
    assert policy("init", "net", "--key", "key")["signers"]["signed"] == [PUBLIC]
    fails("no terminal", "policy", "passphrase", "key")

    assert policy("passphrase", "key", "--passphrase-file", in_file(SECRET))["encrypted"]
    assert Path("vault/.gitignore").read_text() == "/key\n"
    assert b"scrypt" in run("openssl", "asn1parse", "-in", "vault/key")
    opened = run("openssl", "pkey", "-in", "key", "-passin", "file:secret", "-outform", "DER")
    assert opened.hex().endswith(SEED)

    policy("passphrase", "key", "--old-passphrase-file", "secret", "--no-passphrase")
    assert Path("vault/key").read_text() == plain


def test_a_key_from_openssl_signs_if_it_is_ed25519():
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", "good")
    run("openssl", "genpkey", "-algorithm", "x25519", "-out", "bad")
    public = run("openssl", "pkey", "-in", "good", "-pubout", "-outform", "DER")[-32:].hex()
    assert policy("init", "net", "--key", "good")["signers"]["signed"] == [public]
    fails("no Ed25519 key", "policy", "sign", POLICY, "--key", "bad")


def test_a_person_is_asked_and_the_passphrase_is_not_shown():
    status, shown = at_a_terminal(["init", "net"], ("New passphrase", SECRET), ("Again", "typo"))
    assert status == 2 and "differ" in shown and not Path(KEY).exists()
    status, shown = at_a_terminal(["init", "net"], ("New passphrase", SECRET), ("Again", SECRET))
    assert status == 0 and SECRET not in shown
    status, shown = at_a_terminal(SIGN, (f"Passphrase of {KEY}", SECRET))
    assert status == 0 and "VALID" in shown and SECRET not in shown
    tunic("policy", *SIGN, "--passphrase-file", in_file(SECRET))

    assert "with no passphrase" in at_a_terminal(["keygen", "a"], ("New passphrase", ""))[1]
    assert "with no passphrase" in at_a_terminal(["keygen", "b", "--no-passphrase"])[1]
