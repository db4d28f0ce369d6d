"""The real ROM in QEMU, against a root user in the guest. The tests share one boot, in order."""

import hashlib
import shutil
import subprocess

import pytest
from harness import firmware, guest
from harness.desk import Desk, Spy, ordinary_prompt
from harness.firmware import MELODY, WARBLE, Op, Session, Status
from harness.guest import Guest
from harness.tools import wait_for

pytestmark = pytest.mark.skipif(not guest.is_built(), reason="run: make firmware-tests")

HOST_BRIDGE = "/sys/bus/pci/devices/0000:00:00.0/config"
SMBUS = "/sys/bus/pci/devices/0000:00:1f.3/config"
LPC_BRIDGE = "/sys/bus/pci/devices/0000:00:1f.0/config"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest")) as running:
        yield running.wait_up()


@pytest.fixture(scope="module", autouse=True)
def client(machine):
    """An enrolled session, made before any test halts the machine."""
    owner, session = Session(machine), Session(machine)
    assert owner.enrol() == owner.status(Op.ALLOW, session.key) == Status.DONE
    return session


@pytest.fixture
def ask(machine, client):
    """ask(text) types a line at the firmware's prompt, and returns what the session gets."""

    def answered(text):
        with Desk(machine) as desk:
            machine.send(client.seal(Op.INPUT, bytes([120])))
            desk.answer(text)
            reply = client.open(machine.receive())
        assert desk.notes == [*MELODY, *WARBLE]
        return reply

    return answered


def config_byte(machine, device, offset, write=None):
    at = f"bs=1 count=1 status=none {{}}={offset}"
    if write is not None:
        machine.run(rf"printf '\x{write:02x}' | dd of={device} conv=notrunc {at.format('seek')}")
    return int(machine.run(f"dd if={device} {at.format('skip')} | xxd -p"), 16)


def test_the_tpm_holds_the_predicted_measurement_and_then_the_key(machine):
    page, predicted = machine.mailbox(), guest.measurements()
    *boot, (_, key_digest) = firmware.events(page)
    assert [{"name": name, "sha256": digest.hex()} for name, digest in boot] == predicted["events"]
    assert key_digest == hashlib.sha256(b"tunic-smm-key-v1" + page[16:48]).digest()
    pcr = bytes.fromhex(machine.run("cat /sys/class/tpm/tpm0/pcr-sha256/2"))
    assert pcr == hashlib.sha256(bytes.fromhex(predicted["measurement"]) + key_digest).digest()


def test_root_cannot_open_or_read_smram(machine):
    assert config_byte(machine, HOST_BRIDGE, 0x9D, write=0x4A) == 0x1A, "D_OPEN was set"
    assert config_byte(machine, HOST_BRIDGE, 0x9E, write=0) & 1, "TSEG was switched off"
    # The handler is in the top megabyte.
    assert machine.run("probe words 0x3ff00000 0x100000").split() == ["ffffffff"]
    assert len(machine.run("probe words 0xf00000 0x1000").split()) > 1


def test_root_cannot_clear_the_global_smi_enable(machine):
    assert config_byte(machine, LPC_BRIDGE, 0xA0, write=0) & 0x10, "SMI_LOCK was cleared"
    assert int(machine.run("probe clear 0x630 1")) & 1, "GBL_SMI_EN was cleared"


def test_a_call_leaves_the_sse_registers_as_they_were(machine):
    assert machine.run("probe sse") == ""


def test_the_timers_agree_and_tampering_is_reported_not_followed(machine):
    session = Session(machine)

    def two_seconds_on(start):
        def later():
            reading = session.clock()
            return reading.elapsed_ns > start.elapsed_ns + 2e9 and reading

        return wait_for(later, "the clock to run")

    first = two_seconds_on(session.clock())
    honest = two_seconds_on(first)
    assert honest[1:] == first[1:] and honest.rtc == honest.pm == 0

    machine.set_clocks_back_a_year()
    # The HPET's counter can be written while it is halted.
    config = int(machine.run("devmem 0xfed00010"), 16)
    machine.run(f"devmem 0xfed00010 32 0; devmem 0xfed000f0 32 0; devmem 0xfed00010 32 {config}")
    tampered = two_seconds_on(honest)
    assert tampered.rtc > honest.rtc and tampered.hpet > honest.hpet
    assert tampered.rtc_at_start == honest.rtc_at_start
    assert tampered.elapsed_ns - honest.elapsed_ns < guest.PATIENCE * 1e9


def test_a_polling_root_process_learns_an_ordinary_prompt_but_not_ours(machine, ask):
    with Spy(machine) as spy:
        assert ask("Opex\bn sesame 42!") == (Status.DONE, b"Open sesame 42!")
        assert spy.learnt == ""
        assert spy.overhears("quick brown fox")


@pytest.mark.parametrize(
    "beforehand",
    [
        "for key in 0x2d 0x1c; do probe out 0x64 0xd2; probe out 0x60 $key; done",
        "probe out 0x64 0xd3; probe out 0x60 0x1c",
        "probe out 0x64 0xd2",
        "probe out 0x60 0xf0 3",
        "probe out 0x60 0xf5 0xf0",
    ],
    ids=["injected-keys", "mouse-bytes", "half-a-command", "other-scancodes", "silenced"],
)
def test_what_root_did_to_the_controller_is_not_input(machine, ask, beforehand):
    # With its interrupts and translation off, the controller keeps what is queued.
    machine.run(f"probe out 0x64 0x60; probe out 0x60 0x04; {beforehand}")
    try:
        assert ask("ab") == (Status.DONE, b"ab")
    finally:
        machine.run("probe out 0x64 0x60; probe out 0x60 0x47")


def test_input_leaves_nothing_behind_and_the_keyboard_working(machine, ask):
    assert ask("ab")[0] == Status.DONE
    assert int(machine.run("probe in 0x60")) == 0xFA, "the last byte is an acknowledgement"
    assert ordinary_prompt(machine, "still works") == "still works"


def test_an_offline_cpu_is_held_too(machine, ask):
    machine.run("echo 0 >/sys/devices/system/cpu/cpu1/online")
    try:
        assert ask("ab") == (Status.DONE, b"ab")
    finally:
        machine.run("echo 1 >/sys/devices/system/cpu/cpu1/online")


def test_nothing_sounds_or_prints_while_root_has_a_device_over_the_ports(machine, client):
    # The SMBus controller's 64 ports, moved to 0x2c0, cover the serial port.
    moved = {0x20: 0xC1, 0x21: 0x02, 0x04: 0x01}
    before = {offset: config_byte(machine, SMBUS, offset) for offset in moved}
    for offset, byte in moved.items():
        config_byte(machine, SMBUS, offset, write=byte)
    with Desk(machine) as desk:
        statuses = client.input(1)[0], client.print(b"x")
    for offset, byte in reversed(before.items()):
        config_byte(machine, SMBUS, offset, write=byte)
    assert statuses == (Status.DEVICE, Status.DEVICE) and desk.notes == []


def test_input_times_out(client):
    assert client.input(1) == (Status.TIMED_OUT, b"")


def test_printing_reaches_the_port_though_root_looped_it_back(machine, client):
    machine.run("probe out 0x2fc 0x10; probe out 0x2fb 0x80")
    assert Session(machine).print(b"stranger") == Status.DENIED
    assert client.print(b"fingerprint\n" + b"m" * 100) == Status.DONE
    assert machine.printed.split() == ["fingerprint", "m" * 100]


def test_the_firmware_halts_when_root_has_misled_it_about_smram(machine):
    since = len(machine.console)
    # QEMU's size of memory, in CMOS, from which coreboot works out where SMRAM is.
    with machine.shell("probe out 0x70 0x35; probe out 0x71 0x2f; reboot -f"):
        machine.wait_console("Tunic: SMRAM or the SMI controls are not locked.", since)


def test_a_forgetting_rom_drops_the_owner_and_has_another_measurement(machine, client):
    machine.close()
    rom = shutil.copy(guest.ROM, machine.dir / "forget.rom")
    forget = ["add-int", "-i", "1", "-n", "tunic/forget-owner"]
    subprocess.run([guest.CBFSTOOL, rom, *forget], check=True)
    with Guest(machine.dir, rom) as again:
        session = Session(again.wait_up(), client.secret)
        assert (session.owner, session.role) == (bytes(32), 0)
        assert firmware.events(again.mailbox())[-2][0] == "CBFS: tunic/forget-owner"


def test_the_firmware_halts_without_a_tpm(tmp_path):
    with Guest(tmp_path, with_tpm=False) as machine:
        machine.wait_console("Tunic: the module did not start.")
        assert "SeaBIOS" not in machine.console
