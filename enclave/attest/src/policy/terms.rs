//! The parts of a [`Policy`](super::Policy).

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::platform::reaches;
use crate::{CpuId, Hex, Measurement, Origin, Role, TunnelKey};

/// One accepted build.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// Its MRENCLAVE.
    pub measurement: Measurement,
    /// When it stops being accepted.
    pub until: Option<u64>,
    /// For people: which release this is.
    #[serde(default)]
    pub note: String,
}

/// Who vouches for CPUs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AttestationRoot {
    /// Intel's SGX root CA, which is built into `dcap-qvl`.
    Intel,
    /// A throwaway root certificate, in DER.
    Simulated(#[serde(with = "hex")] Vec<u8>),
}

/// The least that a birth must have had for its keys to count as secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BirthMinimum {
    /// The policy version.
    pub policy_version: u64,
    /// The CPUSVN for each FMSPC. Once there is one, a model that is not listed falls short.
    pub cpu_svn: BTreeMap<Hex<6>, Hex<16>>,
}

impl BirthMinimum {
    /// Why an identity counts as imported, if it does.
    pub fn shortfall(&self, origin: &Origin) -> Option<String> {
        let Origin::Born { policy_version, cpu_svn } = origin else {
            return Some("was imported".into());
        };
        if *policy_version < self.policy_version {
            let least = self.policy_version;
            return Some(format!("was born under policy version {policy_version}, below {least}"));
        }
        cpu_svn.iter().find_map(|(fmspc, svn)| match self.cpu_svn.get(fmspc) {
            Some(least) if reaches(svn, least) => None,
            Some(least) => Some(format!("has been under CPUSVN {svn}, below {least}")),
            None if self.cpu_svn.is_empty() => None,
            None => Some(format!("has been on FMSPC {fmspc}, for which no minimum is listed")),
        })
    }
}

/// Which machines count, beyond their TCB status.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Machines {
    /// If there is a list, no others.
    pub allow: Option<BTreeSet<CpuId>>,
    /// None of these.
    pub deny: BTreeSet<CpuId>,
    /// The advisories that may stand against one, besides [`Self::MITIGATED`].
    pub advisories: BTreeSet<String>,
}

impl Machines {
    /// Stale data in MMIO. Gramine and the socket layer write shared memory as Intel prescribes.
    pub const MITIGATED: &str = "INTEL-SA-00615";
}

/// Who must run on secureTCP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TunnelTerms {
    /// Nodes in these roles neither serve nor are accepted without a tunnel.
    pub roles: Vec<Role>,
    /// The gateways at which it may end. If there is none here, the operator's own will do.
    pub gateways: BTreeSet<TunnelKey>,
}

/// The cap on a relay's voted weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bandwidth {
    /// The cap, in percent of the relay's attested peak rate.
    #[serde(default = "Bandwidth::default_percent")]
    pub percent_of_peak: u32,
    /// The cap is never below this many kilobytes a second, so that a new relay can grow.
    pub floor_kb: u32,
}

impl Bandwidth {
    fn default_percent() -> u32 {
        105
    }
}
