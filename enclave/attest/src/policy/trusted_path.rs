//! The terms on which a node believes the SMM module of its host's firmware.

use serde::{Deserialize, Serialize};

use crate::crypto::sha256;
use crate::{Claims, Ed25519Key, Hex, Policy, Refusal, Role, X25519Key, require};

/// Which firmware, on which machines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustedPath {
    /// The accepted firmware measurements.
    pub firmware: Vec<Hex<32>>,
    /// The SHA-256 of each accepted TPM's quoting key.
    pub tpm_keys: Vec<Hex<32>>,
    /// The owners at whose keyboards a node asks. If there is none here, any machine's will do.
    #[serde(default)]
    pub owners: Vec<X25519Key>,
    /// Without this, nodes use the keyboard and the serial port only.
    pub clock: Option<ClockTerms>,
}

/// Who must take the time from the firmware, and what anchors it. Durations are in seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClockTerms {
    /// Nodes in these roles neither run nor are admitted on their host's clock.
    pub roles: Vec<Role>,
    /// The servers to ask, in order. Any one of them is believed.
    pub roughtime: Vec<TimeServer>,
    /// Whether the RTC at boot, which the operator can set, serves while no server answers.
    pub allow_rtc: bool,
    /// The most that a server's answer may leave open, its delay included.
    pub max_error: u32,
    /// How long a node runs on one answer.
    pub max_anchor_age: u32,
    /// How long a node waits, frozen, for a clock that has gone.
    pub max_outage: u32,
}

/// A Roughtime server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimeServer {
    /// `HOST:PORT`, for UDP.
    pub address: String,
    /// Its long-term Ed25519 key.
    pub key: Ed25519Key,
}

/// What ties the firmware's elapsed time to the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum ClockSource {
    /// A signed answer to the node's own nonce.
    Roughtime,
    /// The RTC, as whoever booted the machine had set it.
    #[display("the RTC at boot")]
    Rtc,
}

impl Default for ClockTerms {
    fn default() -> Self {
        Self {
            roles: vec![Role::Relay, Role::Bridge, Role::Authority, Role::Onion, Role::Client],
            roughtime: Vec::new(),
            allow_rtc: false,
            max_error: 10,
            max_anchor_age: 24 * 60 * 60,
            max_outage: 30,
        }
    }
}

impl Policy {
    /// The clock's terms, if a node in `role` must use it.
    pub fn clock_for(&self, role: Role) -> Option<&ClockTerms> {
        self.trusted_path.as_ref()?.clock.as_ref().filter(|clock| clock.roles.contains(&role))
    }

    /// Refuses a node that is not on the clock that its role demands.
    pub fn accepts_clock(&self, claims: &Claims) -> Result<(), Refusal> {
        let (role, version) = (claims.role, self.version);
        let Some(terms) = self.clock_for(role) else { return Ok(()) };
        require!(
            claims.clock.is_some(),
            Clock,
            "the enclave is on its host's clock, and policy version {version} demands the \
             firmware's in the {role} role; give the node that policy"
        );
        require!(
            claims.clock == Some(ClockSource::Roughtime) || terms.allow_rtc,
            Clock,
            "the enclave's time rests on the RTC, which policy version {version} does not allow"
        );
        Ok(())
    }
}

impl TrustedPath {
    /// The measurement of the firmware's simulator, whose log has one event before the key.
    pub fn simulated_firmware() -> Hex<32> {
        Hex(sha256(&[&[0; 32], &sha256(&[b"SIMULATED firmware"])]))
    }

    /// Whether it accepts the simulator, which protects nothing.
    pub fn is_simulated(&self) -> bool {
        self.firmware.contains(&Self::simulated_firmware())
    }
}

impl ClockTerms {
    const MAX_SERVERS: usize = 8;

    pub(super) fn validate(&self) -> Result<(), Refusal> {
        require!(
            self.allow_rtc || !self.roughtime.is_empty(),
            Policy,
            "trusted_path.clock needs a Roughtime server, or allow_rtc = true"
        );
        let most = Self::MAX_SERVERS;
        require!(self.roughtime.len() <= most, Policy, "name at most {most} Roughtime servers");
        for (name, value, least, most) in [
            ("max_error", self.max_error, 2, 600),
            ("max_anchor_age", self.max_anchor_age, 60, 7 * 24 * 60 * 60),
            ("max_outage", self.max_outage, 1, 120),
        ] {
            require!(
                (least..=most).contains(&value),
                Policy,
                "trusted_path.clock.{name} is {value}; it must be from {least} to {most} seconds"
            );
        }
        Ok(())
    }
}
