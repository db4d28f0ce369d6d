//! From the processor to the device file.

use rustix::fs::{StatVfsMountFlags, statvfs};

use super::finding::Finding;
use super::sgx::{Cpu, DEVICE};

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub cpu: Cpu,
    /// The text of `/proc/cpuinfo`. The kernel lists only the features that it can use.
    pub cpuinfo: &'a str,
    pub has_device: bool,
}

impl Facts<'_> {
    fn kernel_lists(&self, flag: &str) -> bool {
        let flags = self.cpuinfo.lines().find(|line| line.starts_with("flags"));
        flags.is_some_and(|line| line.split_whitespace().any(|word| word == flag))
    }

    /// The BIOS can lock launch control to one signer, which CPUID does not show.
    fn is_launch_locked(&self) -> bool {
        self.kernel_lists("sgx") && !self.kernel_lists("sgx_lc")
    }

    pub fn cpu(&self) -> Finding {
        if self.cpu.sgx {
            Finding::ok(format!("it has SGX{}", if self.cpu.sgx2 { 2 } else { 1 }))
        } else if self.kernel_lists("hypervisor") {
            Finding::failed(
                "this virtual machine's processor shows no SGX",
                "Choose a kind of machine with SGX, or give this one enclave memory in its \
                 hypervisor.",
            )
        } else {
            Finding::failed(
                "the processor shows no SGX",
                "Use a Xeon with SGX. If Intel lists SGX for this model, enable it in the BIOS.",
            )
        }
    }

    pub fn bios(&self) -> Finding {
        if !self.cpu.sgx {
            Finding::skipped("needs a processor with SGX")
        } else if self.cpu.enabled {
            Finding::ok(format!("SGX is on, with {} MiB for enclaves", self.cpu.epc_bytes >> 20))
        } else {
            Finding::failed(
                "the BIOS has SGX turned off, or gives it no memory",
                "In the BIOS, set SGX to Enabled, not Software Controlled, and give it memory \
                 (PRMRR size). Servers may need Total Memory Encryption first.",
            )
        }
    }

    pub fn flc(&self) -> Finding {
        if !self.cpu.enabled {
            Finding::skipped("needs SGX turned on")
        } else if !self.cpu.flc {
            Finding::failed(
                "the processor has no flexible launch control, which Linux and DCAP need",
                "Update the BIOS and look for SGX Launch Control in it, or use a newer processor.",
            )
        } else if self.is_launch_locked() {
            Finding::failed(
                "the BIOS has locked launch control",
                "In the BIOS, set SGX Launch Control to Unlocked.",
            )
        } else {
            Finding::ok("the processor has flexible launch control")
        }
    }

    pub fn kernel(&self) -> Finding {
        if self.has_device {
            Finding::ok(format!("{DEVICE} is there"))
        } else if !self.cpu.enabled || !self.cpu.flc || self.is_launch_locked() {
            Finding::skipped("needs SGX turned on, with flexible launch control")
        } else {
            Finding::failed(
                format!("the hardware is ready, but {DEVICE} is missing"),
                "Boot Linux 5.11 or later, built with CONFIG_X86_SGX, without `nosgx`; \
                 `dmesg | grep -i sgx` gives its reason. In a container, pass the device in.",
            )
        }
    }
}

/// An enclave's code is mapped from the device, so its mount must allow that.
pub fn check_dev_mount() -> Finding {
    match statvfs("/dev") {
        Ok(dev) if dev.f_flag.contains(StatVfsMountFlags::NOEXEC) => Finding::failed(
            "/dev is mounted noexec, so no enclave's code can be mapped",
            "Run `mount -o remount,exec /dev`, and take noexec out of /dev's line in /etc/fstab.",
        ),
        Ok(_) => Finding::ok("/dev allows code to be mapped"),
        Err(error) => Finding::failed(format!("cannot look at /dev: {error}"), "Mount /dev."),
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::State;
    use super::*;

    const CPU: Cpu = Cpu { sgx: true, enabled: true, flc: true, sgx2: true, epc_bytes: 64 << 20 };
    const NO_FLAGS: &str = "processor\t: 0\nflags\t\t: fpu smep\n";

    /// Each failed check, with its detail and its fix.
    fn faults(facts: Facts<'_>) -> Vec<String> {
        let findings = [
            ("cpu", facts.cpu()),
            ("bios", facts.bios()),
            ("flc", facts.flc()),
            ("kernel", facts.kernel()),
        ];
        let failed = findings.into_iter().filter(|(_, found)| found.state == State::Failed);
        failed
            .map(|(name, f)| format!("{name}: {} {}", f.detail, f.fix.unwrap_or_default()))
            .collect()
    }

    fn assert_only(check: &str, advice: &str, cpu: Cpu, cpuinfo: &str) {
        let faults = faults(Facts { cpu, cpuinfo, has_device: false });
        assert_eq!(faults.len(), 1, "{faults:?}");
        assert!(faults[0].starts_with(check) && faults[0].contains(advice), "{faults:?}");
    }

    #[test]
    fn a_ready_host_has_no_fault() {
        let facts = Facts { cpu: CPU, cpuinfo: "flags : sgx sgx_lc", has_device: true };
        assert_eq!(faults(facts), [""; 0]);
        assert!(facts.bios().detail.contains("64 MiB"));
    }

    #[test]
    fn a_processor_without_sgx() {
        assert_only("cpu", "Use a Xeon", Cpu::default(), NO_FLAGS);
    }

    #[test]
    fn a_hypervisor_that_hides_sgx() {
        assert_only("cpu", "hypervisor", Cpu::default(), "flags : fpu hypervisor");
    }

    #[test]
    fn a_bios_with_sgx_off() {
        assert_only("bios", "set SGX to Enabled", Cpu { enabled: false, ..CPU }, NO_FLAGS);
    }

    #[test]
    fn a_processor_without_flexible_launch_control() {
        assert_only("flc", "newer processor", Cpu { flc: false, ..CPU }, NO_FLAGS);
    }

    #[test]
    fn a_bios_that_locks_launch_control() {
        assert_only("flc", "Unlocked", CPU, "flags : fpu sgx smep");
    }

    #[test]
    fn a_kernel_without_the_driver() {
        assert_only("kernel", "CONFIG_X86_SGX", CPU, NO_FLAGS);
        assert_only("kernel", "CONFIG_X86_SGX", CPU, "flags : sgx sgx_lc");
    }
}
