//! The verifier in force, and its cache of checked signatures.
//!
//! Workers fill the cache. The main thread appraises from it, which is cheap and is never cached:
//! the policy's dates, and the keys that tor has seen, count anew each time.

use std::collections::HashMap;
use std::ffi::c_char;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tunic_attest::crypto::sha256;
use tunic_attest::{
    Attested, Authentic, Check, Collateral, Evidence, Expect, ExpectKeys, PolicyRoot, Purpose,
    Refusal, Role, SignedPolicy, Verifier,
};
use tunic_torrc::PROGRAM;

use crate::evidence::Handle;
use crate::ffi::{self, RawKeys, Text, lock};
use crate::verdict::Verdict;

/// Failures are kept apart, so that strangers' junk cannot push out what is good.
const MAX_AUTHENTIC: usize = 65_536;
const MAX_FAILED: usize = 4_096;

/// A failure of the collateral can be the clock's fault, so it is believed for this many seconds.
const FAILURE_LIFETIME: u64 = 60;

static CURRENT: Mutex<Option<Arc<Trust>>> = Mutex::new(None);
/// Never repeats, so that tor also notices a policy that follows a time without one.
static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);

type Digest = [u8; 32];

struct Trust {
    generation: u64,
    verifier: Arc<Verifier>,
    authentic: Mutex<HashMap<Digest, Arc<Authentic>>>,
    failed: Mutex<HashMap<Digest, (Refusal, u64)>>,
}

impl Trust {
    fn new(verifier: Arc<Verifier>, generation: u64) -> Self {
        Self { generation, verifier, authentic: Mutex::default(), failed: Mutex::default() }
    }

    fn cached(&self, evidence: &Evidence, now: u64) -> Option<Result<Arc<Authentic>, Refusal>> {
        let key = sha256(&[evidence.as_bytes()]);
        if let Some(authentic) = lock(&self.authentic).get(&key) {
            return Some(Ok(authentic.clone()));
        }
        let (refusal, at) = lock(&self.failed).get(&key)?.clone();
        (refusal.check != Check::Collateral || now.abs_diff(at) < FAILURE_LIFETIME)
            .then_some(Err(refusal))
    }

    fn authenticate(&self, evidence: &Evidence, now: u64) {
        if self.cached(evidence, now).is_none() {
            let key = sha256(&[evidence.as_bytes()]);
            match self.verifier.authenticate(evidence, now) {
                Ok(authentic) => remember(&self.authentic, MAX_AUTHENTIC, key, authentic.into()),
                Err(refusal) => remember(&self.failed, MAX_FAILED, key, (refusal, now)),
            }
        }
    }

    fn appraise(&self, handle: &Handle, subject: &Subject, now: u64) -> Verdict {
        let authentic = match &handle.parsed {
            Ok(evidence) => self.cached(evidence, now),
            Err(refusal) => Some(Err(refusal.clone())),
        };
        match authentic.map(|authentic| subject.appraise(&self.verifier, &*authentic?, now)) {
            Some(Ok(peer)) => Verdict::attested(&peer),
            Some(Err(refusal)) => {
                Verdict::refused(&refusal, self.is_inconclusive(handle, &refusal))
            }
            None => Verdict::unchecked(),
        }
    }

    /// Whether `refusal` shows a fault in our own files, and none in the evidence. Evidence that
    /// names another root would fail with any.
    fn is_inconclusive(&self, handle: &Handle, refusal: &Refusal) -> bool {
        let Ok(evidence) = &handle.parsed else { return false };
        let (claims, ours) = (evidence.dangerously_unverified_claims(), self.verifier.policy());
        claims.policy_root == ours.root()
            && match refusal.check {
                Check::Collateral | Check::TcbEvaluation | Check::PolicyExpired => true,
                // The signers may have listed its build or its gateway since.
                Check::Measurement | Check::Tunnel => claims.policy_version > ours.policy().version,
                _ => false,
            }
    }

    /// When the policy or the last of the collateral that it accepts expires; 0 if there is none.
    fn usable_until(&self) -> u64 {
        let policy = self.verifier.policy().policy();
        let entries = self.verifier.collateral().entries().iter();
        let accepted = entries.filter(|entry| entry.evaluation >= policy.min_tcb_evaluation);
        accepted.map(|entry| entry.next_update).max().unwrap_or(0).min(policy.expires)
    }
}

/// Adds to a cache. A full one loses an arbitrary entry.
fn remember<T>(cache: &Mutex<HashMap<Digest, T>>, limit: usize, key: Digest, value: T) {
    let mut cache = lock(cache);
    if let Some(victim) = cache.keys().next().filter(|_| cache.len() >= limit).copied() {
        cache.remove(&victim);
    }
    cache.insert(key, value);
}

fn current() -> Option<Arc<Trust>> {
    lock(&CURRENT).clone()
}

pub fn verifier() -> Option<Arc<Verifier>> {
    current().map(|trust| trust.verifier.clone())
}

/// Puts `verifier` in force, with an empty cache. In an enclave, only the node calls this.
pub fn set(verifier: Arc<Verifier>) {
    let generation = NEXT_GENERATION.fetch_add(1, Ordering::Relaxed);
    *lock(&CURRENT) = Some(Arc::new(Trust::new(verifier, generation)));
}

fn load(policy_file: &str, root: &str, collateral_file: &str) -> Result<()> {
    let read = |file| fs::read(file).with_context(|| format!("cannot read {file}"));
    let root: PolicyRoot = root.parse().context("SGXPolicyRoot is malformed")?;
    let policy =
        SignedPolicy::verify(&read(policy_file)?, &root).context("SGXPolicyFile is refused")?;
    if let Some(held) = verifier().filter(|held| held.policy().root() == root) {
        policy.succeeds(held.policy()).context("SGXPolicyFile is refused")?;
    }
    let collateral =
        Collateral::parse(&read(collateral_file)?).context("SGXCollateralFile is refused")?;
    set(Arc::new(Verifier::new(policy, collateral)));
    Ok(())
}

#[repr(C)]
#[expect(dead_code, reason = "only C makes these")]
enum Kind {
    Descriptor,
    Vote,
    RelayLink,
    ClientLink,
    /// A descriptor, of a relay that must answer private lookups.
    Hsdir,
}

/// What a piece of evidence must vouch for.
#[repr(C)]
struct Subject {
    kind: Kind,
    keys: RawKeys,
    /// For a client: the link's TLS exporter value, and its signature of that.
    exporter: [u8; 32],
    signature: [u8; 64],
}

impl Subject {
    fn appraise(&self, by: &Verifier, it: &Authentic, now: u64) -> Result<Attested, Refusal> {
        use Role::{Authority, Bridge, Client, Onion, Relay};
        let (tor, Self { exporter, signature, .. }) = (self.keys.get(), self);
        let (roles, keys, purpose): (&[Role], _, _) = match self.kind {
            Kind::Descriptor | Kind::Hsdir => {
                (&[Relay, Authority], tor.relay.map(ExpectKeys::Descriptor), Purpose::Admission)
            }
            Kind::Vote => (&[Authority], tor.voting.map(ExpectKeys::Vote), Purpose::Admission),
            Kind::RelayLink => {
                let keys = tor.relay.map(|keys| ExpectKeys::Link {
                    rsa_identity: keys.rsa_identity,
                    ed25519_identity: keys.ed25519_identity,
                    signing_key: keys.signing_key,
                });
                (&[Relay, Authority, Bridge], keys, Purpose::Link)
            }
            Kind::ClientLink => {
                let keys = ExpectKeys::ClientLink { exporter: *exporter, signature: *signature };
                (&[Client, Onion, Bridge], Some(keys), Purpose::Link)
            }
        };
        let binding =
            keys.ok_or_else(|| Refusal::new(Check::Keys, "it has no Ed25519 identity"))?;
        let peer = by.appraise(it, &Expect { program: PROGRAM, roles, binding, purpose }, now)?;
        if matches!(self.kind, Kind::Hsdir) {
            crate::store::check_hsdir(&peer)?;
        }
        Ok(peer)
    }
}

/// What the policy says besides whom to trust.
#[repr(C)]
#[derive(Default)]
struct Terms {
    /// Rises with each new policy or collateral; 0 while there is none.
    generation: u64,
    /// Until when the policy and some of the collateral can admit a relay.
    usable_until: u64,
    has_collateral: bool,
    /// 0 for no limit.
    max_relays_per_cpu: u32,
    caps_bandwidth: bool,
    simulated: bool,
}

/// Outside an enclave: trusts the policy and collateral in these files, or nobody if `policy` is
/// null. Returns null or an error.
#[unsafe(no_mangle)]
extern "C" fn tunic_trust_load(policy: Text, root: Text, collateral: Text) -> *mut c_char {
    let Some(policy) = policy.get() else {
        *lock(&CURRENT) = None;
        return std::ptr::null_mut();
    };
    let [root, collateral] = [&root, &collateral].map(|text| text.get().unwrap_or_default());
    ffi::give(load(&policy, &root, &collateral).err().map(|error| format!("{error:#}")))
}

#[unsafe(no_mangle)]
extern "C" fn tunic_trust_terms() -> Terms {
    current().map_or_else(Terms::default, |trust| {
        let policy = trust.verifier.policy().policy();
        Terms {
            generation: trust.generation,
            usable_until: trust.usable_until(),
            has_collateral: !trust.verifier.collateral().entries().is_empty(),
            max_relays_per_cpu: policy.max_relays_per_cpu.unwrap_or(0),
            caps_bandwidth: policy.bandwidth.is_some(),
            simulated: policy.is_simulated(),
        }
    })
}

/// Checks the evidence's signatures, unless the cache has the result. For any thread.
#[unsafe(no_mangle)]
extern "C" fn tunic_trust_authenticate(handle: &Handle, now: u64) {
    if let (Some(trust), Ok(evidence)) = (current(), &handle.parsed) {
        trust.authenticate(evidence, now);
    }
}

/// Says whether the evidence vouches for `subject`. Checks no signature of Intel's.
#[unsafe(no_mangle)]
extern "C" fn tunic_trust_appraise(handle: &Handle, subject: &Subject, now: u64) -> Verdict {
    let no_policy = || Verdict::refused(&Refusal::new(Check::Policy, "we have no policy"), false);
    current().map_or_else(no_policy, |trust| trust.appraise(handle, subject, now))
}

#[cfg(test)]
mod tests {
    use tunic_attest::platform::Simulated;
    use tunic_attest::{Claims, Measurement, Origin, Policy, Statement};
    use tunic_signing::{Drafting, PolicyKey};
    use tunic_simulation::Vendor;

    use super::*;
    use crate::verdict::Status;

    const NOW: u64 = 1_800_000_000;

    /// A verifier, and evidence from a CPU of its vendor or of another.
    fn world(same_vendor: bool) -> (Trust, Evidence) {
        let (vendor, other) = (Vendor::generate(NOW), Vendor::generate(NOW));
        let mut policy = Policy::new(1, NOW, NOW + 1);
        policy.set_simulated_root(vendor.root_der());
        let policy = PolicyKey::generate().sign_alone(&policy).unwrap();
        let claims = Claims::new(
            Role::Relay,
            policy.root(),
            1,
            Origin::Imported,
            Statement::Node(Default::default()),
        );
        let cpu = if same_vendor { &vendor } else { &other }.new_cpu(0, Vendor::CURRENT_LEVEL);
        let evidence =
            Evidence::issue(&Simulated::new(cpu, Measurement([1; 32])), &claims).unwrap();
        (Trust::new(Arc::new(Verifier::new(policy, vendor.collateral(NOW))), 1), evidence)
    }

    #[test]
    fn evidence_has_no_verdict_until_a_worker_has_checked_it() {
        for is_genuine in [true, false] {
            let (trust, evidence) = world(is_genuine);
            assert!(trust.cached(&evidence, NOW).is_none());
            trust.authenticate(&evidence, NOW);
            assert_eq!(trust.cached(&evidence, NOW + 3600).unwrap().is_ok(), is_genuine);
        }
    }

    #[test]
    fn a_verdict_has_the_failed_check_and_no_cpu_that_is_not_verified() {
        let (trust, forged) = world(false);
        let (kind, keys) = (Kind::Descriptor, RawKeys::default());
        let subject = Subject { kind, keys, exporter: [0; 32], signature: [0; 64] };
        let handle = Handle::new(Ok(forged.clone()));
        let before = trust.appraise(&handle, &subject, NOW);
        trust.authenticate(&forged, NOW);
        let after = trust.appraise(&handle, &subject, NOW);
        assert!(matches!((before.status, after.status), (Status::Unchecked, Status::Refused)));
        assert_eq!(after.check, trust.verifier.authenticate(&forged, NOW).unwrap_err().check);
        assert_eq!([before.cpu.text[0], after.cpu.text[0]], [0, 0]);
    }

    #[test]
    fn a_failure_that_a_wrong_clock_caused_is_forgotten() {
        let (trust, evidence) = world(true);
        let far_ahead = NOW + 2 * Vendor::COLLATERAL_LIFETIME;
        trust.authenticate(&evidence, far_ahead);
        assert_eq!(
            trust.cached(&evidence, far_ahead).unwrap().unwrap_err().check,
            Check::Collateral
        );
        trust.authenticate(&evidence, NOW);
        assert!(trust.cached(&evidence, NOW).unwrap().is_ok());
    }

    #[test]
    fn trust_is_usable_until_the_policy_or_the_collateral_that_it_accepts_expires() {
        let vendor = Vendor::generate(NOW);
        let usable_until = |expires, min_tcb_evaluation, collateral| {
            let policy = Policy { min_tcb_evaluation, ..Policy::new(1, NOW, expires) };
            let policy = PolicyKey::generate().sign_alone(&policy).unwrap();
            Trust::new(Arc::new(Verifier::new(policy, collateral)), 1).usable_until()
        };
        let lapse = vendor.collateral(NOW).entries()[0].next_update;
        assert_eq!(usable_until(lapse - 1, 0, vendor.collateral(NOW)), lapse - 1);
        assert_eq!(usable_until(lapse + 1, 0, vendor.collateral(NOW)), lapse);
        assert_eq!(usable_until(lapse, u32::MAX, vendor.collateral(NOW)), 0);
        assert_eq!(usable_until(lapse, 0, Collateral::default()), 0);
    }

    #[test]
    fn only_a_fault_in_our_files_about_a_relay_of_our_root_is_inconclusive() {
        let ((trust, ours), (_, foreign)) = (world(true), world(true));
        let [ours, foreign] = [ours, foreign].map(|evidence| Handle::new(Ok(evidence)));
        let refusal = |check| Refusal::new(check, "");
        for check in [Check::Collateral, Check::TcbEvaluation, Check::PolicyExpired] {
            assert!(trust.is_inconclusive(&ours, &refusal(check)));
            assert!(!trust.is_inconclusive(&foreign, &refusal(check)));
        }

        let root = trust.verifier.policy().root();
        let claims = Claims::new(
            Role::Relay,
            root,
            2,
            Origin::Imported,
            Statement::Node(Default::default()),
        );
        let cpu = Vendor::generate(NOW).new_cpu(0, Vendor::CURRENT_LEVEL);
        let newer = Evidence::issue(&Simulated::new(cpu, Measurement([1; 32])), &claims).unwrap();
        let newer = Handle::new(Ok(newer));
        for check in [Check::Measurement, Check::Tunnel] {
            assert!(!trust.is_inconclusive(&ours, &refusal(check)));
            assert!(trust.is_inconclusive(&newer, &refusal(check)));
        }
    }

    #[test]
    fn tor_sees_a_new_generation_for_each_new_verifier_and_after_a_time_without_one() {
        let generation_under = |trust: &Trust| {
            set(trust.verifier.clone());
            tunic_trust_terms().generation
        };
        let (first, second) = (world(true).0, world(true).0);
        let mut seen = vec![generation_under(&first)];
        assert_eq!(tunic_trust_terms().generation, seen[0]);
        *lock(&CURRENT) = None;
        assert_eq!(tunic_trust_terms().generation, 0);
        seen.extend([generation_under(&first), generation_under(&second)]);
        assert!(0 < seen[0] && seen[0] < seen[1] && seen[1] < seen[2], "{seen:?}");
    }

    #[test]
    fn a_cache_stays_within_its_limit() {
        let cache = Mutex::default();
        (0..10).for_each(|n| remember(&cache, 4, [n; 32], n));
        assert_eq!(lock(&cache).len(), 4);
        assert!(lock(&cache).contains_key(&[9; 32]));
    }
}
