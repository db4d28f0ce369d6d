//! The host's SGX support.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::metrics::Metrics;
use crate::doctor::sgx;

/// What hardware enclaves need. `tunic doctor` looks deeper.
#[derive(Default, Serialize, Deserialize)]
pub struct Sgx {
    pub cpu: bool,
    pub enabled: bool,
    pub flc: bool,
    pub device: bool,
    pub aesmd: bool,
    pub epc_bytes: u64,
}

impl Sgx {
    pub fn probe() -> Self {
        let sgx::Cpu { sgx: cpu, enabled, flc, epc_bytes, .. } = sgx::Cpu::probe();
        let device = Path::new(sgx::DEVICE).exists();
        let aesmd = tunic_aesm::connect(tunic_aesm::SOCKET).is_ok();
        Self { cpu, enabled, flc, device, aesmd, epc_bytes }
    }

    fn parts(&self) -> [(&'static str, bool); 5] {
        let Self { cpu, enabled, flc, device, aesmd, .. } = *self;
        [("cpu", cpu), ("enabled", enabled), ("flc", flc), ("device", device), ("aesmd", aesmd)]
    }

    pub fn missing(&self) -> Vec<&'static str> {
        self.parts().into_iter().filter(|(_, is_there)| !is_there).map(|(part, _)| part).collect()
    }

    pub fn export(&self, metrics: &mut Metrics) {
        for (part, is_there) in self.parts() {
            let help = "Whether the host has this part of SGX support";
            metrics.gauge("tunic_sgx_support", help, &[("part", part)], is_there);
        }
        let help = "The memory that the CPU sets aside for all enclaves";
        metrics.gauge("tunic_sgx_epc_bytes", help, &[], self.epc_bytes);
    }
}
