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
use ring::digest::{SHA256, digest};
use tunic_attest::{
    Authentic, Check, Collateral, Evidence, Expect, ExpectKeys, PolicyRoot, Purpose, Refusal, Role,
    SignedPolicy, Verifier,
};
use tunic_torrc::PROGRAM;

use crate::evidence::Handle;
use crate::ffi::{self, Keys, Text, lock};

/// Failures are kept apart, so that strangers' junk cannot push out what is good.
const MAX_AUTHENTIC: usize = 65_536;
const MAX_FAILED: usize = 4_096;

/// A failure of the collateral can be the clock's fault, so it is believed for this many seconds.
const FAILURE_LIFETIME: u64 = 60;

static CURRENT: Mutex<Option<Arc<Trust>>> = Mutex::new(None);
/// Never repeats, so that tor also notices a policy that follows a time without one.
static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);

struct Trust {
    generation: u64,
    verifier: Arc<Verifier>,
    authentic: Mutex<HashMap<Vec<u8>, Arc<Authentic>>>,
    failed: Mutex<HashMap<Vec<u8>, (Refusal, u64)>>,
}

impl Trust {
    fn new(verifier: Arc<Verifier>, generation: u64) -> Self {
        Self { generation, verifier, authentic: Mutex::default(), failed: Mutex::default() }
    }

    fn cached(&self, evidence: &Evidence, now: u64) -> Option<Result<Arc<Authentic>, Refusal>> {
        let key = cache_key(evidence);
        if let Some(authentic) = lock(&self.authentic).get(&key) {
            return Some(Ok(authentic.clone()));
        }
        let (refusal, at) = lock(&self.failed).get(&key)?.clone();
        (refusal.check != Check::Collateral || now.abs_diff(at) < FAILURE_LIFETIME)
            .then_some(Err(refusal))
    }

    fn authenticate(&self, evidence: &Evidence, now: u64) {
        if self.cached(evidence, now).is_none() {
            let key = cache_key(evidence);
            match self.verifier.authenticate(evidence, now) {
                Ok(authentic) => remember(&self.authentic, MAX_AUTHENTIC, key, authentic.into()),
                Err(refusal) => remember(&self.failed, MAX_FAILED, key, (refusal, now)),
            }
        }
    }

    /// `None` until the evidence has been authenticated.
    fn appraise(
        &self,
        handle: &Handle,
        subject: &Subject,
        now: u64,
    ) -> Option<Result<(), Refusal>> {
        let authentic = match &handle.0 {
            Ok(evidence) => self.cached(evidence, now)?,
            Err(refusal) => Err(refusal.clone()),
        };
        let appraise = |it: Arc<_>| self.verifier.appraise(&it, &subject.expect()?, now);
        Some(authentic.and_then(appraise).and_then(|attested| match subject.kind {
            Kind::Hsdir => crate::store::check_hsdir(&attested),
            _ => Ok(()),
        }))
    }

    /// Whether `refusal` shows a fault in our own files, and none in the evidence. Evidence that
    /// names another root would fail with any.
    fn is_inconclusive(&self, handle: &Handle, refusal: &Refusal) -> bool {
        let Ok(evidence) = &handle.0 else { return false };
        let (claims, ours) = (evidence.dangerously_unverified_claims(), self.verifier.policy());
        claims.policy_root == ours.root()
            && match refusal.check {
                Check::Collateral | Check::TcbEvaluation | Check::PolicyExpired => true,
                // The signers may have listed its build since.
                Check::Measurement => claims.policy_version > ours.policy().version,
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

fn cache_key(evidence: &Evidence) -> Vec<u8> {
    digest(&SHA256, evidence.as_bytes()).as_ref().to_vec()
}

/// Adds to a cache. A full one loses an arbitrary entry.
fn remember<T>(cache: &Mutex<HashMap<Vec<u8>, T>>, limit: usize, key: Vec<u8>, value: T) {
    let mut cache = lock(cache);
    if let Some(victim) = cache.keys().next().filter(|_| cache.len() >= limit).cloned() {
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

/// Puts `verifier` in force, with an empty cache, unless it is in force already.
pub fn set(verifier: &Arc<Verifier>) {
    let mut current = lock(&CURRENT);
    if !current.as_ref().is_some_and(|trust| Arc::ptr_eq(&trust.verifier, verifier)) {
        let generation = NEXT_GENERATION.fetch_add(1, Ordering::Relaxed);
        *current = Some(Arc::new(Trust::new(verifier.clone(), generation)));
    }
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
    set(&Arc::new(Verifier::new(policy, collateral)));
    Ok(())
}

/// `tunic_subject_kind_t`.
#[repr(C)]
#[expect(dead_code, reason = "only C makes these")]
enum Kind {
    Descriptor,
    Vote,
    RelayLink,
    ClientLink,
    Hsdir,
}

/// `tunic_subject_t`.
#[repr(C)]
struct Subject {
    kind: Kind,
    keys: Keys,
    exporter: [u8; 32],
    signature: [u8; 64],
}

impl Subject {
    fn expect(&self) -> Result<Expect<'static>, Refusal> {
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
        Ok(Expect { program: PROGRAM, roles, binding, purpose })
    }
}

/// `tunic_status_t`.
#[repr(C)]
enum Status {
    Refused,
    Attested,
    Unchecked,
}

/// `tunic_verdict_t`.
#[repr(C)]
struct Verdict {
    status: Status,
    is_inconclusive: bool,
    reason: [u8; 512],
}

/// `tunic_terms_t`.
#[repr(C)]
#[derive(Default)]
struct Terms {
    generation: u64,
    usable_until: u64,
    has_collateral: bool,
    max_relays_per_cpu: u32,
    caps_bandwidth: bool,
    simulated: bool,
}

/// Outside an enclave: trusts the policy and collateral in these files. Returns null or an error.
#[unsafe(no_mangle)]
extern "C" fn tunic_trust_load(policy: Text, root: Text, collateral: Text) -> *mut c_char {
    let [policy, root, collateral] =
        [&policy, &root, &collateral].map(|t| t.get().unwrap_or_default());
    ffi::give(load(&policy, &root, &collateral).err().map(|error| format!("{error:#}")))
}

/// Trusts nobody.
#[unsafe(no_mangle)]
extern "C" fn tunic_trust_clear() {
    *lock(&CURRENT) = None;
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
    if let (Some(trust), Ok(evidence)) = (current(), &handle.0) {
        trust.authenticate(evidence, now);
    }
}

/// Says whether the evidence vouches for `subject`. Checks no signature of Intel's.
#[unsafe(no_mangle)]
extern "C" fn tunic_trust_appraise(
    handle: &Handle,
    subject: &Subject,
    now: u64,
    out: &mut std::mem::MaybeUninit<Verdict>,
) {
    let trust = current();
    let result = match &trust {
        Some(trust) => trust.appraise(handle, subject, now),
        None => Some(Err(Refusal::new(Check::Policy, "we have no policy"))),
    };
    let (status, is_inconclusive, text) = match result {
        Some(Ok(())) => (Status::Attested, false, String::new()),
        Some(Err(refusal)) => {
            let is_inconclusive = trust.is_some_and(|it| it.is_inconclusive(handle, &refusal));
            (Status::Refused, is_inconclusive, refusal.to_string())
        }
        None => (Status::Unchecked, true, "its evidence is not checked yet".into()),
    };
    let mut reason = [0; 512];
    reason[..511].iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte);
    out.write(Verdict { status, is_inconclusive, reason });
}

#[cfg(test)]
mod tests {
    use tunic_attest::platform::Simulated;
    use tunic_attest::{Claims, Measurement, Origin, Policy, Statement};
    use tunic_signing::{Drafting, PolicyKey};
    use tunic_simulation::Vendor;

    use super::*;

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
        assert!(!trust.is_inconclusive(&ours, &refusal(Check::Measurement)));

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
        assert!(trust.is_inconclusive(&Handle::new(Ok(newer)), &refusal(Check::Measurement)));
    }

    #[test]
    fn tor_sees_a_new_generation_for_each_new_verifier_and_after_a_time_without_one() {
        let generation_under = |trust: &Trust| {
            set(&trust.verifier);
            tunic_trust_terms().generation
        };
        let (first, second) = (world(true).0, world(true).0);
        let mut seen = vec![generation_under(&first)];
        assert_eq!(generation_under(&first), seen[0]);
        tunic_trust_clear();
        assert_eq!(tunic_trust_terms().generation, 0);
        seen.extend([generation_under(&first), generation_under(&second)]);
        assert!(0 < seen[0] && seen[0] < seen[1] && seen[1] < seen[2], "{seen:?}");
    }

    #[test]
    fn a_cache_stays_within_its_limit() {
        let cache = Mutex::default();
        (0..10).for_each(|n| remember(&cache, 4, vec![n], n));
        assert_eq!(lock(&cache).len(), 4);
        assert!(lock(&cache).contains_key(&[9][..]));
    }
}
