"""Evidence that the release build of the descriptor store is oblivious.

Each check is also shown something that leaks, and must catch it.
"""

import json
import math
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness.tools import ROOT

AUDIT = ROOT / "build/cargo/release/pir-audit"
CAUGHT = 42
BRANCH = "Conditional jump or move depends on uninitialised value"
ADDRESS = "Use of uninitialised value of size 8"


def audit(*args):
    return json.loads(subprocess.check_output([AUDIT, *map(str, args)], timeout=600))


def memcheck(subject, kernel):
    if kernel != "portable" and kernel not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this CPU has no {kernel}")
    command = ["valgrind", "--quiet", f"--error-exitcode={CAUGHT}", AUDIT]
    return subprocess.run(
        [*command, "secrets", subject, kernel], capture_output=True, text=True, timeout=600
    )


@pytest.mark.parametrize(
    ("subject", "kernel", "engines"),
    [
        ("scan", "avx2", (True, False)),
        ("oram", "avx2", (False, True)),
        ("both", "portable", (True, True)),
    ],
)
def test_no_branch_or_address_depends_on_a_secret(subject, kernel, engines):
    done = memcheck(subject, kernel)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["kernel"] == kernel
    assert engines in [(in_scan > 0, in_oram > 0) for in_scan, in_oram in report["blocks"]]


def test_a_lookup_that_overflows_the_stash_shows_nothing_more():
    done = memcheck("overflowing", "portable")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("subject", "finding"),
    [("leaky-branch", BRANCH), ("leaky-address", ADDRESS), ("leaky-length", BRANCH)],
)
def test_valgrind_catches_a_leaky_store(subject, finding):
    done = memcheck(subject, "portable")
    assert done.returncode == CAUGHT and finding in done.stderr, done.stderr


# Valgrind cannot run AVX-512. These instructions cannot carry a mask or a block's data to a
# general register or the flags, and the only register that they change counts the offset.
HARMLESS = re.compile(
    r"""(vpbroadcastq|vmovaps|vpternlogq)\ (,?(zmm\d+|0x\w+|[QZM]+WORD\ PTR\ \[r[\w+*]+\]))+
      | prefetcht0\ BYTE\ PTR\ \[r[\w+*]+\]
      | xor\ eax,eax | (add|cmp)\ rax,0x\w+ | jb\ .* | (data16\ |cs\ )*nop.* | xchg\ ax,ax""",
    re.VERBOSE,
)


def suspects(instructions):
    return [line for line in instructions if not HARMLESS.fullmatch(line)]


def test_the_avx512_loops_keep_secrets_in_vector_registers():
    listing = subprocess.check_output(
        ["objdump", "-d", "-Mintel", "--no-show-raw-insn", "--no-addresses", AUDIT], text=True
    )
    listing = re.sub(r"[ \t]+", " ", listing).replace("\n ", "\n")
    loops = re.findall(
        r"^(vpbroadcastq zmm1,QWORD PTR \[rsi\]\n.*?)^vzeroupper", listing, re.M | re.S
    )
    assert all(any(table in loop for loop in loops) for table in ("0xf8", "0xb8"))
    for loop in loops:
        assert suspects(loop.splitlines()) == []


@pytest.mark.parametrize(
    "leak",
    ["vmovaps zmm0{k1},ZMMWORD PTR [r8+rax*1]", "vmovq rax,xmm1", "cmp rax,QWORD PTR [rsi]"],
)
def test_the_reading_of_instructions_catches_a_leak(leak):
    assert suspects(["xor eax,eax", leak]) == [leak]


def deviation(samples, cells):
    """Pearson's chi-squared against uniform, in standard deviations (Wilson and Hilferty)."""
    expected = len(samples) / cells
    chi_squared = sum(count**2 for count in Counter(samples).values()) / expected - len(samples)
    variance = 2 / (9 * (cells - 1))
    return (math.cbrt(chi_squared / (cells - 1)) - 1 + variance) / math.sqrt(variance)


def worst_deviation(subject, workload):
    """Of the leaves, and of pairs of them, which show whether one leaf tells of the next."""
    report = audit("leaves", subject, workload, 10_000)
    shown, leaves = report["shown"], report["leaves"]
    assert leaves == 16 and set(shown) <= set(range(leaves))
    pairs = [list(zip(shown[at::2], shown[at + 1 :: 2], strict=False)) for at in (0, 1)]
    return max(abs(deviation(shown, leaves)), *(abs(deviation(p, leaves**2)) for p in pairs))


# Chance exceeds this in about one test in a hundred million.
MOST_DEVIATION = 6
WORKLOADS = ["skewed", "missing", "replacing"]


@pytest.mark.parametrize("workload", WORKLOADS)
def test_leaves_are_uniform_and_independent(workload):
    assert worst_deviation("oram", workload) < MOST_DEVIATION


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_leaves_of_a_leaky_store_are_not(workload):
    assert worst_deviation("leaky", workload) > MOST_DEVIATION


def test_a_full_tree_needs_a_small_part_of_its_stash():
    report = audit("stash", 9, 300_000)
    assert sum(report["needed"]) == report["blocks"] + 300_000
    assert len(report["needed"]) - 1 <= report["stash"] // 2
