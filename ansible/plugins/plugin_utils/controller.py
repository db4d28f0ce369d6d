"""The controller's own `tunic`. Verdicts are reached here, because hosts are not trusted."""

import base64
import fcntl
import hashlib
import json
import re
import shutil
import tempfile
import time
import zlib
from pathlib import Path

from ansible import constants

from ..module_utils import repository
from ..module_utils.node import RELEASES
from ..module_utils.system import FleetError, Json, read, run
from .records import Records
from .settings import read_file

COLLATERAL_MAX_AGE = 24 * 60 * 60
SIMULATED_MODELS = 4


class Controller:
    def __init__(self, settings: Json, scratch: Path, warnings: list[str]) -> None:
        self.settings, self.scratch, self.warnings = settings, scratch, warnings
        self.records = Records(settings["records"])
        self.collateral = Path(settings["collateral"] or self.records.folder / "collateral.json")
        self.pccs_url = settings["controller_pccs_url"] or settings["pccs_url"]
        self.collateral_url = settings["collateral_url"]
        command = shutil.which(settings["command"])
        if not command:
            raise FleetError(
                f"the controller has no `{settings['command']}`; install the package there too, "
                "or set tunic_command"
            )
        self.command = Path(command)

    def file(self, text: str) -> Path:
        with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as file:
            file.write(text.encode())
        return Path(file.name)

    def report(self, *args: str | Path | int) -> Json:
        """A command's report, whether it found for or against."""
        done = run(self.command, *args, "--json", check=False)
        if not done.stdout.strip():
            raise FleetError(done.stderr.strip())
        report: Json = json.loads(done.stdout)
        return report

    def policy(self) -> Json:
        policy, root = self.settings["policy"], self.settings["policy_root"]
        return self.report("policy", "show", policy, "--root", root)

    def follow_policy(self) -> Json:
        copy = Path(self.settings["policy"])
        copy.parent.mkdir(parents=True, exist_ok=True)
        source = f"{self.settings['policy_root']}@{self.settings['policy_url']}"
        return self.report("policy", "follow", source, f"--out={copy}")

    def judge_torrc(self, role: str, files: dict[str, str | None]) -> Json:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, text in files.items():
            if text is not None and "/" not in name:
                (folder / name).write_bytes(text.encode())
        policy = self.settings["policy"]
        return self.report("torrc", "check", folder / "torrc", "--role", role, "--policy", policy)

    def judge_web(self, role: str, settings: str) -> str | None:
        """Why an enclave would refuse this web.toml."""
        file = self.file(settings)
        kind = ["--tls"] if role == "tls" else []
        done = run(self.command, "web", "check", file, *kind, check=False)
        said = (done.stderr + done.stdout).replace(str(file), "its web.toml").strip()
        return said if done.returncode else None

    def allowed_options(self, role: str) -> set[str]:
        rows = json.loads(run(self.command, "torrc", "options", "--json").stdout)
        return {r["name"].lower() for r in rows if r["class"] == "allowed" and role in r["roles"]}

    def trust_options(self) -> list[str | Path]:
        policy, root = self.settings["policy"], self.settings["policy_root"]
        return ["--policy", policy, "--root", root, "--collateral", self.collateral]

    def collateral_text(self) -> str | None:
        if self.settings["collateral"]:
            return read_file("tunic_collateral", self.settings["collateral"])
        return read(self.collateral)

    def fetch_collateral(self, *evidence: str) -> None:
        """The caller holds the records' lock."""
        if self.settings["platform"] != "sgx" and not (self.collateral_url or self.pccs_url):
            vendor = self.settings["simulated_vendor"]
            run(
                self.command, "simulate", "collateral", "--vendor", vendor, "--out", self.collateral
            )
            return
        options = [f"--policy={self.settings['policy']}", f"--out={self.collateral}"]
        options += ["--all", "--look-ahead"]
        options += [f"--url={self.collateral_url}"] if self.collateral_url else []
        options += [f"--pccs={self.pccs_url}"] if self.pccs_url else []
        options += ["--tls-ca", self.settings["pccs_ca"]] if self.settings["pccs_ca"] else []
        options += [f"--evidence={self.file(text)}" for text in evidence]
        run(self.command, "collateral", *options)

    def is_behind(self) -> bool:
        """Whether the policy demands a later TCB evaluation than the bundle has."""
        numbers = re.findall(r"tcbEvaluationDataNumber\W+(\d+)", read(self.collateral) or "")
        held = max(map(int, numbers), default=0)
        return bool(held < self.policy()["min_tcb_evaluation"])

    def refresh_collateral(self, max_age: int = COLLATERAL_MAX_AGE) -> None:
        """Collateral lasts for weeks, so a PCCS that is down stops nothing."""
        if self.settings["collateral"] or not self.collateral.exists():
            return
        with self.records.lock():
            try:
                if time.time() - self.collateral.stat().st_mtime >= max_age or self.is_behind():
                    self.fetch_collateral()
            except FleetError as error:
                if self.is_behind():
                    raise FleetError(f"the policy would shut out every node: {error}") from error
                self.warnings.append(f"going on with the collateral that is held: {error}")

    def verify(self, evidence: str, *subject: str) -> Json:
        """The verdict on `subject`, or on `evidence` itself, which names the CPU's model."""
        about = subject or ("--evidence", self.file(evidence))

        def verdict() -> Json:
            if not self.collateral.exists() and not self.settings["collateral"]:
                return {"check": "collateral"}
            return self.report("verify", *about, *self.trust_options())

        report = verdict()
        if report["check"] in ("collateral", "tcb-evaluation") and not self.settings["collateral"]:
            with self.records.lock():
                self.fetch_collateral(evidence)
            report = verdict()
        return report

    def seal(self, offer: str, *options: str | Path) -> str:
        """Verifies the enclave behind `offer`, and encrypts keys to it. Returns base64."""
        parcel = self.scratch / "parcel"
        files = [f"--offer={self.file(offer)}", f"--out={parcel}"]
        run(self.command, "import", *options, *files, *self.trust_options())
        return base64.b64encode(parcel.read_bytes()).decode()

    def apt_source(self) -> str:
        key = read_file("tunic_apt_key", self.settings["apt_key"])
        return repository.source(self.settings["apt_url"], key)

    def unpack(self, release: str, package: Path | None) -> Path:
        """A release's files, from `package` or the repository. A run's hosts share one copy."""
        origin = str(package) if package else self.apt_source()
        name = hashlib.sha256(f"{release} {origin}".encode()).hexdigest()
        root = Path(constants.DEFAULT_LOCAL_TMP, f"tunic-{name}")
        with root.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not root.exists():
                package = package or repository.download(
                    origin, f"tunic-{release}", release, Path(tempfile.mkdtemp(dir=self.scratch))
                )
                run("dpkg-deb", "--extract", package, root.with_suffix(".new"))
                root.with_suffix(".new").rename(root)
        return root

    def measurement(self, release: str, program: str) -> str:
        """A release's measurement, from the controller's own copy of it."""
        image = RELEASES / release / ("image" if program == "tor" else f"image-{program}")
        package = Path(self.settings["package_dir"] or "", f"tunic-{release}_{release}_amd64.deb")
        has_file = self.settings["package_dir"] and package.exists()
        if has_file or (self.settings["apt_url"] and not image.parent.exists()):
            image = self.unpack(release, package if has_file else None) / image.relative_to("/")
        if image.parent.exists() and not image.exists():
            raise FleetError(f"release {release} has no {program} build; pack it with `make deb`")
        if not image.exists():
            raise FleetError(
                f"the controller lacks release {release}, whose build it has to measure; "
                f"put {package.name} in tunic_package_dir, or install it on the controller"
            )
        options = ["--platform", self.settings["platform"], "--image", str(image)]
        return run(self.command, "measure", *options).stdout.strip()

    def simulated_cpu(self, host: str) -> str | None:
        """Every instance gets its own, as authorities treat the relays of one CPU as a family."""
        if self.settings["platform"] == "sgx":
            return None
        cpu, model = self.scratch / "cpu.json", zlib.crc32(host.encode()) % SIMULATED_MODELS
        vendor = self.settings["simulated_vendor"]
        run(self.command, "simulate", "cpu", "--vendor", vendor, "--model", model, "--out", cpu)
        return cpu.read_text()

    def family_key(self, family: str) -> Path:
        return Path(self.settings["family_keys"], f"{family}.secret_family_key")

    def family_id(self, family: str) -> str | None:
        text = read(self.family_key(family).with_suffix(".public_family_id")) if family else None
        return text.strip() if text else None

    def make_family_key(self, family: str) -> str:
        """Returns the family's ID."""
        key = self.family_key(family)
        with self.records.lock():
            if not self.family_id(family) and not key.exists():
                key.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                tor = self.command.resolve().parents[1] / "image/bin/tor"
                empty = ["--defaults-torrc", "/dev/null", "-f", "-", "--DataDirectory"]
                run(tor, *empty, self.scratch / "tor", "--keygen-family", key.with_suffix(""))
        if family_id := self.family_id(family):
            return family_id
        raise FleetError(f"{family}.public_family_id is missing beside {key}; put it back")
