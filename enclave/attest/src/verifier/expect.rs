//! What the caller knows about the peer. Evidence is public, so only this stops a replay.

use crate::link_key::signs_session;
use crate::{Check, Claims, Hex, Refusal, RelayKeys, Role, VotingKeys, require, tls};

/// What evidence must show.
#[derive(Clone, Copy, Debug)]
pub struct Expect<'a> {
    /// The program.
    pub program: &'a str,
    /// Any one of these roles.
    pub roles: &'a [Role],
    /// The keys that the peer has proved to hold.
    pub keys: ExpectKeys,
    /// What the verdict is for.
    pub purpose: Purpose,
}

/// Keys that the peer has proved to hold, by some means other than its evidence.
#[derive(Clone, Copy, Debug)]
pub enum ExpectKeys {
    /// Those of a signed descriptor.
    Descriptor(RelayKeys),
    /// Those that tor's link handshake authenticated.
    Link {
        /// The fingerprint.
        rsa_identity: Hex<20>,
        /// The Ed25519 master key.
        ed25519_identity: Hex<32>,
        /// The key that certifies the link.
        signing_key: Hex<32>,
    },
    /// Those of a signed vote.
    Vote(VotingKeys),
    /// A client's proof from [`LinkKey::sign`](crate::LinkKey::sign).
    ClientLink {
        /// Our own end's TLS exporter value.
        exporter: [u8; 32],
        /// The client's signature of it.
        signature: [u8; 64],
    },
    /// The key of a finished TLS handshake, as [`tls::key_digest`] names it.
    Tls(Hex<32>),
    /// None: the caller takes its keys from the claims.
    None,
}

/// What a verdict is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Letting a node into the network. Policy expiry and origin count.
    Admission,
    /// Talking to a peer. Origin counts; expiry does not, so that a late signer stops no traffic.
    Link,
    /// Passing state on. Expiry counts; origin does not, since it travels with the state.
    Transfer,
}

impl Expect<'_> {
    /// Links and votes rest on signing keys alone. So they outlast the moments in which one end
    /// has a new policy and the other does not.
    pub(super) fn rests_on_onion_key(&self) -> bool {
        self.purpose != Purpose::Link && !matches!(self.keys, ExpectKeys::Vote(_))
    }

    pub(super) fn check_program_and_role(&self, claims: &Claims) -> Result<(), Refusal> {
        let Claims { program, role, .. } = claims;
        require!(
            program == self.program,
            Program,
            "the enclave runs {program}, not {}",
            self.program
        );
        require!(
            self.roles.contains(role),
            Role,
            "the enclave's role is {role}, not {}",
            self.roles.iter().map(Role::to_string).collect::<Vec<_>>().join(" or ")
        );
        require!(
            (*role == Role::Web) == (program == tls::PROGRAM),
            Role,
            "the program {program} has no {role} role"
        );
        Ok(())
    }
}

impl ExpectKeys {
    pub(super) fn check(&self, claims: &Claims) -> Result<(), Refusal> {
        let lacks = |what| Refusal::new(Check::Keys, format_args!("the evidence names no {what}"));
        match *self {
            Self::Descriptor(RelayKeys {
                rsa_identity,
                ed25519_identity,
                signing_key,
                ntor_key,
            }) => {
                Self::Link { rsa_identity, ed25519_identity, signing_key }.check(claims)?;
                same(
                    "ntor key",
                    claims.relay.ok_or_else(|| lacks("relay keys"))?.ntor_key,
                    ntor_key,
                )
            }
            Self::Link { rsa_identity, ed25519_identity, signing_key } => {
                let quoted = claims.relay.ok_or_else(|| lacks("relay keys"))?;
                same("RSA identity", quoted.rsa_identity, rsa_identity)?;
                same("Ed25519 identity", quoted.ed25519_identity, ed25519_identity)?;
                same("signing key", quoted.signing_key, signing_key)
            }
            Self::Vote(VotingKeys { identity, signing_key }) => {
                let quoted = claims.voting.ok_or_else(|| lacks("voting keys"))?;
                same("authority identity", quoted.identity, identity)?;
                same("vote-signing key", quoted.signing_key, signing_key)
            }
            Self::ClientLink { exporter, signature } => {
                let key = claims.link_key.ok_or_else(|| lacks("link key"))?;
                let bound = signs_session(&key, &exporter, &signature);
                require!(bound, Keys, "the quoted link key did not sign this TLS session");
                Ok(())
            }
            Self::Tls(key) => same("TLS key", claims.tls_key.ok_or_else(|| lacks("TLS key"))?, key),
            Self::None => Ok(()),
        }
    }
}

fn same<const N: usize>(what: &str, quoted: Hex<N>, peer: Hex<N>) -> Result<(), Refusal> {
    require!(quoted == peer, Keys, "the evidence is for another {what}: {quoted}, not {peer}");
    Ok(())
}
