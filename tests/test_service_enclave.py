"""The packaged unit's sandbox and device policy, around Gramine's SGX loader.

`sgx` runs under the unit as it is, on a host that is emulated as a whole. `emulated` brings its
own emulator, for which the unit has to allow ptrace.
"""

import re

import pytest
from harness import emulator, hosts, releases
from harness.cells import Circuit, Link
from harness.instance import Instance
from harness.lab import Lab
from harness.tools import IMAGE

VERSION = releases.VERSION
PREFIX = f"/usr/lib/tunic/{VERSION}"
DROP_INS = "/etc/systemd/system/tunic@.service.d"

# Any device that `DevicePolicy=closed` shuts out will do. The emulator answers for it.
MAKE_DEVICE = "mknod -m 660 /dev/sgx_enclave c 10 237 && chgrp sgx /dev/sgx_enclave"


@pytest.fixture(scope="module", params=["sgx", "emulated"])
def relay(request, tmp_path_factory):
    emulator.skip_unless_possible()
    folder, platform = tmp_path_factory.mktemp("unit"), request.param
    lab = Lab.create(folder / "lab", "emulated")
    with hosts.Site(folder) as site:
        host = site.add("alpha", sgx_cpu=lab.new_cpu("host") if platform == "sgx" else None)
        host.install(*releases.current().debs)
        assert host.run("find", PREFIX, "-name", "*emulat*").stdout == ""
        host.sh(MAKE_DEVICE)
        if platform == "sgx":
            lab.sign(lambda draft: re.sub(r"(?m)^simulated_root.*\n", "", draft))
        else:
            host.put(emulator.EMULATOR, f"{PREFIX}/bin/tunic-emulator")
            for file in [*(IMAGE / "emulated").rglob("*.*"), IMAGE / "stack/emulated.pin"]:
                host.put(file, f"{PREFIX}/image/{file.relative_to(IMAGE)}")
            host.write(f"{DROP_INS}/ptrace.conf", "[Service]\nSystemCallFilter=ptrace\n")
            host.run("systemctl", "daemon-reload")
        host.put(lab.policy, "/etc/tunic/policy.json")
        relay = Instance(host, "first").create(lab, VERSION, 443, platform)
        assert relay.status["platform"] == platform
        yield relay


def test_a_relay_is_quoted_serves_reloads_and_drains_in_the_sandbox(relay):
    host = relay.host
    evidence = f"{relay.home}/current/output/evidence"
    host.run("rm", evidence)
    relay.restart()
    relay.wait(lambda: host.path(evidence).exists(), "a quote")
    assert "will end this enclave" not in relay.log
    Circuit(Link.open(443, host.address))
    host.write(relay.torrc, host.read(relay.torrc) + "ORPort 9001\n")
    relay.systemctl("reload")
    Circuit(Link.open(9001, host.address))
    relay.systemctl("stop")
    assert (relay.show("Result"), relay.show("ExecMainStatus")) == ("success", "0")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("DeviceAllow=", "Cannot open /dev/sgx_enclave (Operation not permitted"),
        ("NoExecPaths=/dev", "Allocation of EPC memory failed"),
    ],
)
def test_the_enclave_needs_what_the_unit_grants(relay, setting, cause):
    """These controls show that the sandbox is in force around the loader."""
    relay.host.write(f"{DROP_INS}/less.conf", f"[Service]\n{setting}\n")
    relay.host.run("systemctl", "daemon-reload")
    relay.systemctl("restart", check=False)
    relay.wait(lambda: cause in relay.host.journal(relay.unit), cause)
    relay.host.sh(f"rm {DROP_INS}/less.conf && systemctl daemon-reload")
    relay.restart()
