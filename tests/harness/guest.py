"""The ROM in QEMU, with two emulated CPUs, swtpm and Debian's kernel."""

import base64
import contextlib
import io
import json
import re
import shutil
import socket
import subprocess
import tarfile
import time
from pathlib import Path

from .firmware import FIRMWARE, FRAME_SIZE, stopping, swtpm
from .tools import IMAGE, OUR_TOR, ROOT, TUNIC, free_port, wait_for

ROM = FIRMWARE / "q35/coreboot.rom"
CBFSTOOL = FIRMWARE / "util/cbfstool/cbfstool"
PARTS = FIRMWARE / "guest"
#: The tests' own loopback, as the guest sees it.
HOST = "10.0.2.2"
PATIENCE = 300
YEAR = 365 * 86400

INITRD_ADDRESS = 0x1000_0000


def is_built():
    return ROM.exists() and (PARTS / "probe").exists() and shutil.which("qemu-system-x86_64")


def measurements():
    return json.loads((ROM.parent / "measurements.json").read_text())


def changed_rom(path):
    """A ROM that works like ours, with one letter of its ramstage changed."""
    shutil.copy(ROM, path)
    stage = path.with_suffix(".elf")
    built = (FIRMWARE / "coreboot/build/q35/cbfs/fallback/ramstage.elf").read_bytes()
    stage.write_bytes(built.replace(b"Tunic: this CPU lacks", b"Tunic: This CPU lacks"))
    for action in (["remove"], ["add-stage", "-c", "lzma", "-f", stage]):
        subprocess.run([CBFSTOOL, path, *action, "-n", "fallback/ramstage"], check=True)
    return path


def make_initrd(folder, with_tunic):
    files = {"init": ROOT / "tests/guest/init", "bin/busybox": PARTS / "busybox"}
    files |= {"bin/probe": PARTS / "probe", "e1000.ko": PARTS / "e1000.ko"}
    if with_tunic:
        files |= {"bin/tunic": TUNIC, "image/bin/tor": OUR_TOR}
        files |= {f"image/{name}": IMAGE / name for name in ("tor.manifest.template", "render")}
        loaded = subprocess.check_output(["ldd", TUNIC, OUR_TOR], text=True)
        files |= {path[1:]: path for path in re.findall(r"(/\S+) \(0x", loaded)}
    tree = folder / "initrd"
    for name in ("bin", "dev", "proc", "run", "sys", "tmp"):
        (tree / name).mkdir(parents=True)
    (tree / "bin/sh").symlink_to("busybox")
    for name, source in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tree / name)
    pack = "find . | cpio --quiet --create --format newc --owner 0:0 >../initrd.cpio"
    subprocess.run(pack, shell=True, cwd=tree, check=True)
    shutil.rmtree(tree)
    return folder / "initrd.cpio"


class Guest(contextlib.ExitStack):
    """A machine that is switched on. Another in the same folder has the same TPM."""

    def __init__(self, folder, rom=ROM, with_tunic=False, with_tpm=True):
        super().__init__()
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            # This sends nothing. It only asks for a route, which the guest would share.
            assert probe.connect_ex(("192.0.2.1", 9)), "run this through scripts/loopback-only"
        folder.mkdir(parents=True, exist_ok=True)
        self.dir, self.port, self._relay = folder, free_port(), None
        initrd = make_initrd(folder, with_tunic)
        size = initrd.stat().st_size
        kernel_options = (
            # -initrd would put it over SMRAM. initrdmem does not reserve the place that it names.
            f"initrdmem={INITRD_ADDRESS:#x},{size} memmap={size // 2**20 + 1}M${INITRD_ADDRESS:#x} "
            "console=ttyS0 quiet "
            # The TSC of an emulator on a busy host looks broken, and mitigations only slow it.
            "iomem=relaxed tsc=reliable no_timer_check mitigations=off cryptomgr.notests"
        )
        options = f"""
            -nodefaults -display none -machine q35,smm=on -accel tcg -cpu max -smp 2 -m 1024
            -device loader,file={initrd.name},addr={INITRD_ADDRESS:#x},force-raw=on
            -serial file:console -serial file:printer -D trace -qmp stdio
            -netdev user,id=net,ipv6=off,hostfwd=tcp:127.0.0.1:{self.port}-:23
            -device e1000,netdev=net,romfile=
        """.split()
        options += ["-bios", rom, "-kernel", PARTS / "vmlinux", "-append", kernel_options]
        with contextlib.ExitStack() as stack:
            stack.callback(initrd.unlink)
            if with_tpm:
                tpm = stack.enter_context(swtpm(folder / "tpm", "--ctrl"))
                options += ["-chardev", f"socket,id=swtpm,path={tpm}"]
                options += ["-tpmdev", "emulator,id=tpm,chardev=swtpm"]
                options += ["-device", "tpm-tis,tpmdev=tpm"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            qemu = subprocess.Popen(["qemu-system-x86_64", *options], cwd=folder, **pipes)
            self.qemu = stack.enter_context(stopping(qemu))
            self.qmp("qmp_capabilities")
            self.push(stack.pop_all())

    def qmp(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.qemu.stdin)
        self.qemu.stdin.flush()
        for line in self.qemu.stdout:
            assert "error" not in (message := json.loads(line)), message
            if "return" in message:
                return message["return"]
        raise AssertionError("QEMU ended")

    @property
    def console(self):
        return (self.dir / "console").read_text(errors="replace")

    @property
    def printed(self):
        """What came out of the serial port that the module drives."""
        return (self.dir / "printer").read_text(errors="replace")

    def wait_console(self, text, since=0):
        def shown():
            assert self.qemu.poll() is None, self.console
            console = self.console[since:]
            assert text in console or "[EMERG]" not in console or "Tunic:" in text, console
            return text in console

        wait_for(shown, lambda: f"{text!r} on the console:\n{self.console[since:]}", PATIENCE)

    def wait_up(self, since=0):
        self.wait_console("The guest is up.", since)
        return self

    def reboot(self):
        since, self._relay = len(self.console), None
        with self.shell("reboot -f"):
            self.wait_up(since)

    def shell(self, script):
        """A stream to and from a script that runs as root."""
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            stream = connection.makefile("rwb")
        stream.write(f"{{ {script}\nexit; }} 2>&1\n".encode())
        stream.flush()
        return stream

    def run(self, script, status=0):
        with self.shell(f"( {script}\n) </dev/null; echo @$?") as stream:
            output, _, code = stream.read().decode(errors="replace").rpartition("@")
        assert int(code) == status, f"{script}\n{output}"
        return output

    def start(self, command, log):
        """Leaves a command running, and returns its process ID."""
        return int(self.run(f"setsid {command} >{log} 2>&1 & echo $!"))

    def wait_output(self, script, *texts):
        """Returns the script's output, once one of the texts is in it."""

        def shown():
            # Each look costs the emulated machine two processes.
            time.sleep(0.5)
            output = self.run(f"{script} || true")
            return any(text in output for text in texts) and output

        return wait_for(shown, lambda: f"{texts} in:\n{self.run(script)}", PATIENCE)

    def set_clocks_back_a_year(self):
        """The kernel's clock and the RTC."""
        self.run(f"date -s @$(($(date +%s) - {YEAR})) && hwclock -uw")

    def copy_in(self, source: Path, target):
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            tar.add(source, target)
        text = base64.encodebytes(archive.getvalue()).decode()
        self.run(f"base64 -d <<END | tar -xo -C /\n{text}END")

    def mailbox(self):
        with self.shell("probe mailbox") as stream:
            return stream.read()

    def send(self, frame):
        if not self._relay:
            self._relay = self.enter_context(self.shell("taskset 1 probe call"))
            assert self._relay.readline() == b"ready\n"
        self._relay.write(frame)
        self._relay.flush()

    def receive(self):
        return self._relay.read(FRAME_SIZE)

    def call(self, frame):
        self.send(frame)
        return self.receive()
