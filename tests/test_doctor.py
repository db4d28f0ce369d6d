"""`tunic doctor` on a host where one thing at a time is wrong.

The device, aesmd and the PCCS are stand-ins. The faults of the processor, the BIOS and the kernel
cannot be staged: their tests are in host/tunic/src/doctor/hardware.rs.
"""

import contextlib
import json
import os
import struct
import time

import pytest
from harness import hosts, intel, releases
from harness.tools import HAS_GRAMINE, tunic

DAY = 86400
USER = "_tunic-first"
SETTINGS = "/etc/sgx_default_qcnl.conf"
IMAGE = f"/usr/lib/tunic/{releases.VERSION}/image"
CHRONY = "/etc/chrony/chrony.conf"
# It has no server, and -x keeps it from the clock, which the container shares with us.
START_CHRONY = "systemd-run --collect -u time-daemon -p Type=exec /usr/sbin/chronyd -n -x"
CERTIFICATES = "/etc/ssl/certs"
# These depend on the machine that runs the tests, and on its build.
NOT_STAGED = {"cpu", "bios", "flc", "memory"} | (set() if HAS_GRAMINE else {"gramine"})


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A host on which all is well that can be."""
    folder = tmp_path_factory.mktemp("doctor")
    with hosts.Site(folder) as site, intel.pccs_with_tls(site.gateway, folder) as pccs:
        host = site.add("alpha")
        host.pccs = pccs
        host.install(*releases.current().debs)
        for path, text in (intel.AESMD | intel.QUOTE_PROVIDER).items():
            host.write(path, text)
        url = f'"pccs_url": "{pccs.url}/sgx/certification/v4/"'
        host.write(SETTINGS, f'{{\n  // Ours\n  {url},\n  "pck_cache_expire_hours": 2160\n}}')
        host.vendor = folder / "vendor"
        tunic("policy", "init", folder / "net", "--simulated-vendor", host.vendor)
        host.put(folder / "net/policy.json", "/etc/tunic/policy.json")
        host.put(pccs.certificate, "/usr/local/share/ca-certificates/pccs.crt")
        host.sh(f"""
            update-ca-certificates
            useradd --system --groups sgx {USER}
            mkdir /etc/tunic/instances/first
            install -m 660 -g sgx /dev/null /dev/sgx_enclave
            systemctl stop tunic-pccs.timer
            systemctl start aesmd
            apt-get install --yes --no-install-recommends chrony
        """)
        host.write(CHRONY, "makestep 1 3\nleapsecmode slew\n")
        host.sh(START_CHRONY)
        yield host


def examine(host, *args, **options):
    done = host.run("tunic", "doctor", "--json", *args, check=False, **options)
    report = json.loads(done.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert report["ready"] == all(check["state"] != "failed" for check in checks.values())
    assert done.returncode == (0 if report["ready"] else 1)
    return {name: check for name, check in checks.items() if name not in NOT_STAGED}


def only_fault(host, *args):
    """The name of the one check that fails, and all that it says."""
    (fault,) = [check for check in examine(host, *args).values() if check["state"] == "failed"]
    return fault["name"], f"{fault['detail']} {fault['fix']}"


@contextlib.contextmanager
def while_broken(host, harm, cure):
    host.sh(harm)
    try:
        yield
    finally:
        host.sh(cure)


def hiding(path):
    return f"mv {path} {path}.away", f"mv {path}.away {path}"


def editing(path, expression):
    return f"sed -i.away '{expression}' {path}", f"mv {path}.away {path}"


def answering(code):
    return f"printf {code} >/etc/aesmd-answer", "rm /etc/aesmd-answer"


def both(one, other):
    return f"{one[0]}; {other[0]}", f"{other[1]}; {one[1]}"


STOPPED = ("systemctl stop aesmd", "systemctl reset-failed; systemctl start aesmd")
DEAD_PCCS = editing(SETTINGS, r"s,:[0-9]*/sgx,:9/sgx,")
FAULTS = {
    "group": (
        (f"gpasswd -d {USER} sgx", f"gpasswd -a {USER} sgx"),
        "permission",
        f"usermod -aG sgx {USER}",
    ),
    "device mode": (
        ("chmod 600 /dev/sgx_enclave", "chmod 660 /dev/sgx_enclave"),
        "permission",
        "udevadm trigger",
    ),
    "noexec": (
        ("mount -o remount,bind,noexec /dev", "mount -o remount,bind,exec /dev"),
        "noexec",
        "remount,exec /dev",
    ),
    "aesmd missing": (both(STOPPED, hiding("/opt/intel")), "aesmd", "not installed"),
    "aesmd stopped": (STOPPED, "aesmd", "systemctl enable --now aesmd"),
    "aesmd closed": (("chmod 700 /run/aesmd", "chmod 755 /run/aesmd"), "aesmd", f"{USER} may not"),
    "aesmd failing": (answering(30), "aesmd", "its error 30"),
    "aesmd babbling": (answering("nonsense"), "aesmd", "no usable answer"),
    "no quote provider": (hiding(*intel.QUOTE_PROVIDER), "pccs", "libsgx-dcap-default-qpl"),
    "no pccs": (hiding(SETTINGS), "pccs", "names no PCCS"),
    "pccs down": (both(DEAD_PCCS, answering(1)), "pccs", "cannot reach"),
    "pccs too old": (editing(SETTINGS, "s,/v4/,/v2/,"), "pccs", "HTTP 404"),
    "pccs untrusted": (hiding(CERTIFICATES), "pccs", "update-ca-certificates"),
    "no gramine": (hiding(f"{IMAGE}/gramine"), "gramine", "built without Gramine"),
    "unsigned": (hiding(f"{IMAGE}/tor.sig"), "gramine", "not signed"),
    "no protobuf": (
        ("mv /usr/lib/*/libprotobuf-c.so.1* /opt", "mv /opt/libproto* /usr/lib/x86_64-linux-gnu"),
        "gramine",
        "libprotobuf-c1",
    ),
}


def test_a_sound_host_passes_as_its_instances_user(host):
    checks = examine(host)
    assert {check["state"] for check in checks.values()} == {"ok"}, checks
    assert checks["permission"]["detail"].startswith(USER)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_told_apart_and_has_its_fix(host, fault):
    steps, check, advice = FAULTS[fault]
    if check in NOT_STAGED:
        pytest.skip("Gramine is not installed")
    with while_broken(host, *steps):
        name, text = only_fault(host)
        assert name == check and advice in text, text
        assert advice in host.run("tunic", "doctor", check=False).stdout


@pytest.mark.parametrize("status", [404, 461])
def test_a_host_that_the_pccs_does_not_know_is_told_to_register(host, status, monkeypatch):
    monkeypatch.setattr(host.pccs, "unknown_platform", status)
    monkeypatch.setattr(host.pccs, "certificates", {})
    with while_broken(host, "echo 6 >/etc/tcb-level", "rm /etc/tcb-level"):
        name, text = only_fault(host)
        assert name == "registration" and "PCKIDRetrievalTool" in text
        assert "PCKIDRetrievalTool" in host.run("tunic", "pccs", check=False).stdout


def test_a_host_without_nodes_learns_of_a_recovery_before_it_counts(host, monkeypatch):
    early = intel.issue(host.vendor, "--require-tcb-level", 6)
    monkeypatch.setattr(host.pccs, "later", [early])
    tcb = examine(host)["tcb"]
    assert tcb["state"] == "warning" and "newest TCB evaluation" in tcb["detail"], tcb
    monkeypatch.setattr(host.pccs, "entries", early)
    name, text = only_fault(host)
    assert name == "tcb" and "OutOfDate, which is not accepted: the BIOS is old" in text


def age_the_cache(host, days):
    """Returns the days that the certificate then has left."""
    host.run("systemctl", "stop", "aesmd")
    for file in host.path(intel.CACHE).iterdir():
        data, then = bytearray(file.read_bytes()), file.stat().st_mtime - days * DAY
        struct.pack_into("<q", data, 6, struct.unpack_from("<q", data, 6)[0] - days * DAY)
        file.write_bytes(data)
        os.utime(file, (then, then))
    host.run("systemctl", "start", "aesmd")
    return (struct.unpack_from("<q", data, 6)[0] - time.time()) / DAY


def problems_after_the_timer(host):
    host.run("systemctl", "start", "tunic-pccs")
    report = json.loads(host.run("tunic", "status", "--json", check=False).stdout)
    return {it["alert"] for it in report["problems"]} - {"TunicCollectorStale"}


def test_a_host_quotes_through_months_without_its_pccs_and_says_so(host, monkeypatch):
    host.sh(f"rm -r {intel.CACHE}; systemctl restart aesmd")
    assert not problems_after_the_timer(host)
    # Without a renewal, it would have ten days left.
    age_the_cache(host, 80)
    assert not problems_after_the_timer(host)

    # A PCCS that answers, and has lost its database.
    monkeypatch.setattr(host.pccs, "certificates", {})
    assert age_the_cache(host, 8) > 81
    assert problems_after_the_timer(host) == {"TunicPccsDown"}
    assert examine(host)["registration"]["state"] == "ok"
    monkeypatch.setattr(host.pccs, "is_down", True)
    age_the_cache(host, 76)
    assert problems_after_the_timer(host) == {"TunicPccsDown", "TunicPckCacheExpiring"}
    assert examine(host)["registration"]["state"] == "ok"
    monkeypatch.undo()
    assert not problems_after_the_timer(host) and age_the_cache(host, 0) > 89


def test_a_missing_device_is_no_fault_of_permissions(host):
    with while_broken(host, *hiding("/dev/sgx_enclave")):
        checks = examine(host)
    assert checks["kernel"]["state"] != "ok" and checks["permission"]["state"] == "skipped"


def test_what_it_cannot_make_sure_of_is_a_warning(host):
    assert examine(host, "--user", "root")["permission"]["state"] == "warning"
    assert "sudo" in examine(host, user="nobody")["permission"]["fix"]
    unchecked = editing(SETTINGS, 's,// Ours,"use_secure_cert": false\\,,')
    with while_broken(host, *both(unchecked, hiding(CERTIFICATES))):
        assert examine(host)["pccs"]["state"] == "warning"


def running(name):
    """A stand-in for a daemon, which the doctor knows by its name."""
    start = f"cp /bin/sleep /opt/{name}; systemd-run -u other -p Type=exec /opt/{name} infinity"
    return start, "systemctl stop other"


NO_CHRONY = ("systemctl stop time-daemon", START_CHRONY)
STEPPING = {
    "makestep": (editing(CHRONY, "s/1 3/1 -1/"), "long after boot", "makestep 1 3"),
    "leap second": (editing(CHRONY, "/leapsec/d"), "leap second", "leapsecmode slew"),
    "unreadable": (editing(CHRONY, "s/makestep/nonsense/"), "cannot be read", "chronyd -p"),
    "timesyncd": (running("systemd-timesyncd"), "systemd-timesyncd steps", "install chrony"),
    "ntpd": (both(NO_CHRONY, running("ntpd")), "ntpd may step", "tinker step 0"),
    "no daemon": (NO_CHRONY, "no time daemon", "tunic.fleet.prepare"),
}


@pytest.mark.parametrize("case", STEPPING)
def test_a_clock_that_may_step_is_a_warning_with_its_fix(host, case):
    steps, detail, fix = STEPPING[case]
    with while_broken(host, *steps):
        clock = examine(host)["clock"]
    assert clock["state"] == "warning" and detail in clock["detail"] and fix in clock["fix"], clock


def test_options_name_another_user_and_another_pccs(host):
    assert only_fault(host, "--user", "nobody")[0] == "permission"
    with while_broken(host, *DEAD_PCCS):
        assert examine(host, "--pccs", host.pccs.url)["pccs"]["state"] == "ok"
    unknown = host.run("tunic", "doctor", "--user", "no one", check=False)
    assert unknown.returncode == 2 and "there is no user no one" in unknown.stderr
