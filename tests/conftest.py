"""Fixtures for the end-to-end tests. TUNIC_TEST_PLATFORM picks the platform."""

import os
import socket

import pytest
from harness import emulator, tools
from harness.disk import Disk
from harness.lab import Lab
from harness.network import network
from harness.trusted_path import Machine
from harness.web import Authority, WebLab

# `make test-upgrade` runs these, as they need a build of the last release, and
# `make test-faults` and `make test-intel` those that take long.
collect_ignore = ["upgrade", "faults", "intel"]

# These files take longest. They start first, so that all lanes end at about the same time.
LONGEST = [
    "fleet_private",
    "fleet_public",
    "fleet_tunnel",
    "admission",
    "handover",
    "trusted_clock",
    "life_cycle",
]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def fail_if_skipped(report, config):
    if report.skipped and config.getoption("no_skips"):
        report.outcome, report.longrepr = (
            "failed",
            f"{report.longrepr[-1]}; --no-skips forbids that",
        )
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


def pytest_runtest_setup(item):
    if tools.PLATFORM == "emulated":
        emulator.skip_unless_possible()
    has_mtcp = bool(os.environ.get("MTCP_DIR"))
    if item.get_closest_marker("mtcp") and not has_mtcp:
        pytest.skip("mTCP needs MTCP_DIR: see enclave/stack/mtcp/README.md")
    if item.get_closest_marker("without_mtcp") and has_mtcp:
        pytest.skip("this build has mTCP")


def pytest_collection_modifyitems(items):
    rank = {f"test_{name}.py": number for number, name in enumerate(LONGEST)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


def pytest_report_header():
    simulated = "" if tools.PLATFORM == "sgx" else " (SIMULATED)"
    return f"enclave platform: {tools.PLATFORM}{simulated}"


def pytest_sessionstart():
    # Connecting a UDP socket sends nothing. It only asks for a route.
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(("192.0.2.1", 9)) == 0:
            pytest.exit("these tests start tor: run them through scripts/loopback-only", 2)


@pytest.fixture(scope="session")
def tunic():
    return tools.tunic


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNIC_POLICY_ROOT", raising=False)


@pytest.fixture
def lab(tmp_path):
    """A policy root of its own, without a network."""
    made = Lab.create(tmp_path / "lab")
    yield made
    made.close()


@pytest.fixture
def disk(lab):
    """A file system of its own, which holds the lab's nodes."""
    with Disk(lab.dir / "disk") as made:
        lab.nodes_dir = made.dir
        yield made
        lab.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A lab whose policy accepts the web server."""
    made = WebLab.create(tmp_path_factory.mktemp("site") / "lab")
    yield made
    made.close()


@pytest.fixture(scope="module")
def ca(site):
    return Authority(site.dir / "ca")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A SIMULATED board with the SMM module, its TPM and the daemon."""
    with Machine(tmp_path / "machine", monkeypatch) as made:
        yield made


@pytest.fixture(scope="module")
def net(request, tmp_path_factory):
    """The network that the test module's NETWORK gives `tunic testnet up` the options for."""
    platform = getattr(request.module, "NETWORK_PLATFORM", tools.PLATFORM)
    if platform != "native" and not tools.HAS_GRAMINE:
        pytest.skip("Gramine is not installed")
    folder = tmp_path_factory.mktemp("net")
    with network(folder, *request.module.NETWORK.split(), platform=platform) as running:
        yield running
