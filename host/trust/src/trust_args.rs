//! The options that say whom to trust.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tunic_attest::{Collateral, PolicyRoot, SignedPolicy, Verifier};
use tunic_common::files;

// A doc comment here would become the help text of every command that flattens this.
#[allow(missing_docs)]
#[derive(Clone, Debug, Default, clap::Args)]
pub struct TrustArgs {
    /// The signed policy
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,

    /// The policy root, got from the signers by another way than the policy [default: not checked]
    #[arg(long, value_name = "HEX")]
    pub root: Option<PolicyRoot>,

    /// Collateral from `tunic collateral` [default: collateral.json beside the policy]
    #[arg(long, value_name = "FILE")]
    pub collateral: Option<PathBuf>,
}

impl TrustArgs {
    fn policy_path(&self) -> Result<&PathBuf> {
        self.policy.as_ref().context("name the signed policy with --policy FILE")
    }

    /// Loads the policy. Without a root, warns on standard error.
    pub fn signed_policy(&self) -> Result<SignedPolicy> {
        let path = self.policy_path()?;
        let bytes = files::read("policy", path, SignedPolicy::MAX_LEN)?;
        let policy = self
            .root
            .map_or_else(|| SignedPolicy::dangerously_unverified_root(&bytes), Ok)
            .and_then(|root| SignedPolicy::verify(&bytes, &root))
            .with_context(|| format!("cannot use {}", path.display()))?;
        if self.root.is_none() {
            eprintln!(
                "warning: the policy root was not checked, and anyone can make a policy; \
                 get the root from its signers and pass --root"
            );
        }
        Ok(policy)
    }

    /// Loads the policy, as [`Self::signed_policy`] does, and the collateral.
    pub fn verifier(&self) -> Result<Verifier> {
        let policy = self.signed_policy()?;
        let beside = self.policy_path()?.with_file_name("collateral.json");
        let path = self.collateral.clone().unwrap_or(beside);
        let json = files::read("collateral", &path, Collateral::MAX_LEN).context(
            "no collateral; fetch it with `tunic collateral`, or name it with --collateral",
        )?;
        let collateral =
            Collateral::parse(&json).with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Verifier::new(policy, collateral))
    }
}
