"""`tunic policy` as signers run it, on the folder `net` under the working directory."""

import json
from pathlib import Path

from harness.tools import tunic

BUILD = "ab" * 32
POLICY, DRAFT, KEY = "net/policy.json", Path("net/policy.toml"), "net/signer.key"


def policy(*args, status=0, **options):
    """Runs a policy command, and returns its report."""
    result = tunic("policy", *args, "--json", check=False, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


def fails(words, *args):
    """Runs a command, without a terminal, that must stop with these words and change no file."""

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    result = tunic(*args, check=False, input="", start_new_session=True)
    assert result.returncode == 2 and words in result.stderr, result.stdout + result.stderr[:2000]
    assert files() == before
    return result.stderr


def edit(old, new):
    assert old in DRAFT.read_text()
    DRAFT.write_text(DRAFT.read_text().replace(old, new))
