"""Our tor on the firmware, scene by scene, for the tests and the demo. Each scene asserts what it
shows and returns a sentence about it. The enclave is SIMULATED, on the native platform."""

import contextlib
import json
import re
import shutil
import time
from datetime import UTC, datetime

from . import guest
from .desk import Desk, Spy
from .firmware import MELODY, WARBLE
from .guest import HOST, YEAR, Guest
from .lab import Lab
from .roughtime import Roughtime
from .tools import IMAGE, wait_for

PASSPHRASE = "Onion skin 42"
POLICY = "--policy /lab/policy.json"
MAX_ERROR = 60
RELAY = """Nickname guest
Address 127.0.0.1
ORPort 127.0.0.1:9001
SocksPort 0
AssumeReachable 1
ServerDNSDetectHijacking 0
ShutdownWaitLength 0
MetricsPort 127.0.0.1:9035
MetricsPortPolicy accept 127.0.0.1
"""
ONION = "SocksPort 0\nHiddenServiceDir web\nHiddenServicePort 80\n"


class Site(contextlib.ExitStack):
    """A machine with our ROM, a time server, and a policy that names both and the machine's TPM."""

    def __init__(self, folder):
        super().__init__()
        self.dir = folder
        with contextlib.ExitStack() as stack:
            self.power = stack.enter_context(contextlib.ExitStack())
            self.machine = self.power.enter_context(Guest(folder / "guest", with_tunic=True))
            self.time_server = stack.enter_context(Roughtime())
            self.lab = Lab.create(folder / "lab", "native")
            self.measurement = self.lab.measure(IMAGE)
            self.machine.wait_up()
            self.start_daemon()
            self._sign_policy(json.loads(self.machine.run("tunic smm enrol-host --json")))
            self.copy_policy()
            self.push(stack.pop_all())

    def _sign_policy(self, host):
        terms = f"""
            [trusted_path]
            firmware = ["{guest.measurements()["measurement"]}"]
            tpm_keys = ["{host["tpm_key"]}"]
            [trusted_path.clock]
            max_error = {MAX_ERROR}
            max_outage = 120
            [[trusted_path.clock.roughtime]]
            address = "{HOST}:{self.time_server.port}"
            key = "{self.time_server.key}"
        """
        self.lab.sign(lambda draft: draft + terms)
        public = self.dir / "public"
        public.mkdir()
        for file in (self.lab.policy, self.lab.collateral, self.lab.new_cpu("guest")):
            shutil.copy(file, public)
        (public / "relay.torrc").write_text(RELAY)
        (public / "onion.torrc").write_text(ONION)

    def start_daemon(self):
        # The spy has the other CPU.
        self.daemon = self.machine.start("taskset 1 tunic smm daemon", "/tmp/daemon.log")
        self.machine.wait_output("cat /tmp/daemon.log", "Listening on")

    def copy_policy(self):
        self.machine.copy_in(self.dir / "public", "lab")

    @property
    def trust(self):
        return f"{POLICY} --root {self.lab.root}"

    def node_options(self, role):
        trust = f"{POLICY} --collateral /lab/collateral.json --cpu /lab/guest.cpu"
        return f"--role {role} --platform native {trust} --torrc /lab/{role}.torrc"

    def launch(self, command, name):
        self.machine.start(f"sh -c '{command}; echo ended with $?'", f"/tmp/{name}.log")

    def wait_log(self, name, text):
        log = self.machine.wait_output(f"cat /tmp/{name}.log", text, "ended with")
        assert text in log, log
        return log

    def start_relay(self):
        self.machine.run(f"tunic init /relay {self.node_options('relay')}")
        self.launch("tunic run /relay", "relay")
        return self.wait_log("relay", "Tunic: Running in the")

    def metrics(self):
        text = self.machine.run("wget -qO- http://127.0.0.1:9035/metrics")
        return {name: float(value) for name, value in re.findall(r"(?m)^(tunic_\S+) (\S+)$", text)}

    def compare_clocks(self):
        before = time.time()
        guest_time = int(self.machine.run("date +%s"))
        tor_time = self.metrics()["tunic_clock_time_seconds"]
        assert guest_time < time.time() - YEAR + 3600
        assert before - MAX_ERROR < tor_time < time.time() + MAX_ERROR
        return f"the guest says {date(guest_time)}, and tor says {date(tor_time)}"


def date(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T}"


def a_passphrase_unlocks_an_onion_service_unseen(site):
    machine, owner = site.machine, f"{site.trust} --key /tmp/owner.key"
    machine.run(f"tunic smm enrol {owner} --melody {','.join(map(str, MELODY))}")
    machine.run(f"tunic smm request /onion --out /tmp/request {site.node_options('onion')}")
    machine.run(f"tunic smm allow {owner} --evidence /tmp/request")
    with Spy(machine) as spy:
        with Desk(machine) as desk:
            site.launch("tunic init /onion --passphrase", "init")
            desk.answer(PASSPHRASE)
            desk.answer(PASSPHRASE)
            address = re.search(r"\w{56}\.onion", site.wait_log("init", "ended with 0"))[0]
            service = machine.start("tunic run /onion", "/tmp/onion.log")
            desk.answer("not the one")
            desk.answer(PASSPHRASE)
            wait_for(lambda: address in machine.printed, "the serial port", guest.PATIENCE)
            site.wait_log("onion", "Tunic: Running in the")
        assert desk.notes == [*MELODY, *WARBLE] * 4
        assert spy.learnt == ""
        assert spy.overhears(PASSPHRASE.lower())
    assert site.measurement in machine.printed
    machine.run(f"kill {service}")
    return (
        f"{address} is printed on the serial port; root's poll of the keyboard learnt nothing, "
        f"but at an ordinary prompt it learnt {PASSPHRASE.lower()!r}"
    )


def tor_keeps_time_when_the_clocks_are_set_back(site):
    site.start_relay()
    tampering = 'tunic_clock_tampering_total{source="rtc"}'
    assert site.metrics()[tampering] == 0
    site.machine.set_clocks_back_a_year()
    wait_for(lambda: site.metrics()[tampering], "a report of tampering", guest.PATIENCE)
    return f"{site.compare_clocks()} and reports the RTC"


def tor_keeps_time_after_a_reboot_a_year_back(site):
    site.machine.reboot()
    site.start_daemon()
    site.copy_policy()
    site.start_relay()
    return site.compare_clocks()


def the_enrolment_outlives_the_reboot(site):
    melody = "--melody 200,200,200,200"
    refusal = site.machine.run(f"! tunic smm enrol {site.trust} --key /tmp/thief.key {melody}")
    assert "the machine has an owner" in refusal
    return "the firmware still names its owner, so root's own enrolment is refused"


def a_changed_rom_is_refused(site):
    site.power.close()
    rom = guest.changed_rom(site.dir / "changed.rom")
    site.machine = site.power.enter_context(Guest(site.dir / "guest", rom, with_tunic=True))
    site.machine.wait_up()
    site.start_daemon()
    site.copy_policy()
    site.launch(f"tunic init /relay {site.node_options('relay')} && tunic run /relay", "relay")
    log = site.wait_log("relay", "ended with 1")
    assert "Running in the" not in log
    return re.search(r"the firmware is \w+, which the policy does not list", log)[0]


SCENES = [
    a_passphrase_unlocks_an_onion_service_unseen,
    tor_keeps_time_when_the_clocks_are_set_back,
    tor_keeps_time_after_a_reboot_a_year_back,
    the_enrolment_outlives_the_reboot,
    a_changed_rom_is_refused,
]
