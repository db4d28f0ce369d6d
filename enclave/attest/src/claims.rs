//! What an enclave says about itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::policy::ClockSource;
use crate::quote::GenuineQuote;
use crate::{Check, Hex, PolicyRoot, Refusal, Role, Statement, require};

/// Where a node's identity keys come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// Made inside an enclave.
    Born {
        /// The policy held then; 0 if there was none yet.
        policy_version: u64,
        /// For each CPU model (FMSPC) that has held the keys, its lowest security version while it
        /// did. The keys are as safe as the weakest place where they have been.
        cpu_svn: BTreeMap<Hex<6>, Hex<16>>,
    },
    /// Brought in from outside, where a copy may remain.
    Imported,
}

impl Origin {
    /// Notes that the keys have been on a CPU of the model `fmspc` under the version `svn`.
    pub fn was_on(&mut self, fmspc: Hex<6>, svn: Hex<16>) {
        if let Self::Born { cpu_svn, .. } = self {
            let lowest = cpu_svn.entry(fmspc).or_insert(svn);
            lowest.0.iter_mut().zip(svn.0).for_each(|(low, component)| *low = component.min(*low));
        }
    }

    /// Notes that the keys have been in the enclave that made `claims` under `quote`. Its host has
    /// told it its CPU's model, so what it has noted for that one counts for the quoted one too.
    pub fn was_in(&mut self, claims: &Claims, quote: &GenuineQuote) {
        let Self::Born { cpu_svn, .. } = self else { return };
        let noted = claims.model.and_then(|model| cpu_svn.get(&model).copied());
        for svn in noted.into_iter().chain([quote.cpu_svn]) {
            self.was_on(quote.processor.fmspc, svn);
        }
    }
}

/// What stands under a quote. Unknown members are ignored, so a later release can add claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The name under which a policy lists this build.
    pub program: String,
    /// What the node is for.
    pub role: Role,
    /// Whose policies it obeys.
    pub policy_root: PolicyRoot,
    /// The policy that it holds; 0 for none.
    pub policy_version: u64,
    /// Where its identity comes from.
    pub origin: Origin,
    /// The FMSPC under which it notes its own CPU in origins. Release 0.1.0 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Hex<6>>,
    /// When this copy of the identity was last promoted, by its own clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promoted: Option<u64>,
    /// What anchors the firmware's clock. `None` on the host's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<ClockSource>,
    /// What this evidence is for.
    #[serde(flatten)]
    pub statement: Statement,
}

impl Claims {
    /// Parses claims whose strings are then safe to log, verified or not.
    pub(crate) fn parse(json: &[u8]) -> Result<Self, Refusal> {
        let claims: Self = serde_json::from_slice(json)
            .map_err(|error| Refusal::new(Check::Format, format_args!("bad claims: {error}")))?;
        let mut addresses = claims.statement.node().into_iter().flat_map(|it| &it.onion_addresses);
        require!(
            is_name(&claims.program) && addresses.all(|name| is_name(name)),
            Format,
            "a name in the claims is not 1 to 64 letters, digits, dots, dashes or underscores"
        );
        Ok(claims)
    }
}

/// Whether `text` can name a program or an onion service.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
