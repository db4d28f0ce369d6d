//! `verify --descriptors`: every relay in a file, and a torrc that uses only the attested ones.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{fmt, thread};

use anyhow::{Result, ensure};
use serde::Serialize;
use tunic_attest::{Attested, Check, ExpectKeys, Refusal, Role};

use super::node::{Facts, evidence_in};
use super::report::{Basis, Verdict};
use super::{Question, RELAY_ROLES};
use crate::tor::descriptor::{self, Descriptor};
use crate::tor::{Fingerprint, show_fingerprint};

/// The most entries in a report, about ten times the public network.
const MAX_RELAYS: usize = 100_000;

/// The verdict on a file of descriptors. As text it is a valid torrc.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether any relay verifies; with a fingerprint, whether that one does.
    pub ok: bool,
    #[serde(flatten)]
    basis: Basis,
    /// One entry a relay, by fingerprint, then one for each descriptor that does not parse.
    pub relays: Vec<Relay>,
    /// The options for a plain tor.
    pub torrc: String,
    /// How long checking took.
    pub seconds: f64,
}

/// The verdict on one relay.
#[derive(Debug, Serialize)]
pub struct Relay {
    /// What it calls itself.
    pub nickname: String,
    /// Its fingerprint in upper case, or empty if the descriptor does not parse.
    pub fingerprint: String,
    /// Whether it verifies.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// What it is, if it verifies.
    #[serde(flatten)]
    pub facts: Option<Facts>,
}

/// A relay's descriptors with their nicknames.
type History<'a> = Vec<(Descriptor<'a>, String)>;

impl Report {
    /// Checks the newest signed descriptor of each relay, on all cores.
    pub fn new(basis: Basis, question: &Question, file: &[u8]) -> Result<Self> {
        let started = Instant::now();
        let mut histories = BTreeMap::<Fingerprint, History>::new();
        let mut unreadable = Vec::new();
        for text in descriptor::split(file) {
            let nickname = descriptor::nickname(text);
            match Descriptor::parse(text) {
                Ok(one) => histories.entry(one.fingerprint).or_default().push((one, nickname)),
                Err(refusal) => unreadable.push(Relay::new(&nickname, None, &Err(refusal))),
            }
            ensure!(
                histories.len() + unreadable.len() <= MAX_RELAYS,
                "it holds more than the limit of {MAX_RELAYS} relays; is it the right file?"
            );
        }
        ensure!(
            !histories.is_empty() || !unreadable.is_empty(),
            "it holds no server descriptor; get /tor/server/all from a DirPort, uncompressed \
             (a consensus or microdescriptors carry no evidence)"
        );
        if let Some(wanted) = question.fingerprint {
            histories = [(wanted, histories.remove(&wanted).unwrap_or_default())].into();
            unreadable.clear();
        }
        let mut relays = check_all(question, &histories.into_iter().collect::<Vec<_>>());
        relays.append(&mut unreadable);
        let (ok, torrc) = (relays.iter().any(|relay| relay.verdict.ok), torrc(&relays));
        Ok(Self { ok, basis, relays, torrc, seconds: started.elapsed().as_secs_f64() })
    }
}

impl Relay {
    fn new(
        nickname: &str,
        fingerprint: Option<&Fingerprint>,
        result: &Result<Attested, Refusal>,
    ) -> Self {
        Self {
            nickname: nickname.into(),
            fingerprint: fingerprint.map(show_fingerprint).unwrap_or_default(),
            verdict: Verdict::of(result),
            facts: result.as_ref().ok().map(Facts::of),
        }
    }
}

fn check_all(question: &Question, histories: &[(Fingerprint, History)]) -> Vec<Relay> {
    const PROGRESS_STEP: usize = 200;
    let show_progress = histories.len() > PROGRESS_STEP && stderr().is_terminal();
    let next = AtomicUsize::new(0);
    let check_next = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let (fingerprint, history) = histories.get(index)?;
        if show_progress && index.is_multiple_of(PROGRESS_STEP) {
            eprint!("\rChecking relay {index} of {}", histories.len());
        }
        let (nickname, result) = check_newest(question, history);
        Some(Relay::new(nickname, Some(fingerprint), &result))
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut relays: Vec<_> = thread::scope(|scope| {
        let work = || std::iter::from_fn(check_next).collect::<Vec<_>>();
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let results = workers.into_iter().map(|worker| worker.join());
        results
            .flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    if show_progress {
        eprint!("\r\x1b[K");
    }
    relays.sort_by(|a, b| a.fingerprint.cmp(&b.fingerprint));
    relays
}

/// A forged descriptor is passed over, but an older one never stands in for a signed newer one.
fn check_newest<'a>(
    question: &Question,
    history: &'a History,
) -> (&'a str, Result<Attested, Refusal>) {
    let mut newest_first: Vec<_> = history.iter().rev().collect();
    newest_first.sort_by_key(|(descriptor, _)| Reverse(descriptor.published));
    let mut first_failure = None;
    for (descriptor, nickname) in newest_first {
        match descriptor.check_signatures() {
            Ok(signed) => {
                let keys = ExpectKeys::Descriptor(signed.keys);
                let result = evidence_in(signed.text)
                    .and_then(|evidence| question.judge(&evidence, RELAY_ROLES, keys))
                    .and_then(|found| {
                        signed.cert.check_fresh(question.clamped_time()).map(|()| found)
                    });
                return (nickname, result);
            }
            Err(refusal) => drop(first_failure.get_or_insert((nickname.as_str(), Err(refusal)))),
        }
    }
    let absent = || Refusal::new(Check::NoEvidence, "the file has no descriptor of this relay");
    first_failure.unwrap_or_else(|| ("", Err(absent())))
}

/// Every relay is listed for every position, since tor itself knows which can be guards and exits.
fn torrc(relays: &[Relay]) -> String {
    let usable = |relay: &&Relay| relay.facts.as_ref().is_some_and(|it| it.role != Role::Bridge);
    let nodes: Vec<_> =
        relays.iter().filter(usable).map(|it| format!("${}", it.fingerprint)).collect();
    if nodes.is_empty() {
        // An empty list would mean any relay at all.
        return "DisableNetwork 1\n".into();
    }
    let nodes = nodes.join(",");
    format!("EntryNodes {nodes}\nMiddleNodes {nodes}\nExitNodes {nodes}\nStrictNodes 1\n")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.basis.to_string().lines().try_for_each(|line| writeln!(f, "# {line}"))?;
        for Relay { nickname, fingerprint, verdict, facts } in &self.relays {
            let mut line = format!("{fingerprint:<40} {nickname:<19} {verdict}");
            if let Some(Facts { origin, role, tcb_status, cpu, .. }) = facts {
                line += &format!(" {role}, identity {origin}, {tcb_status}, CPU {cpu}");
            }
            // A backslash at the end of a line continues it in a torrc.
            writeln!(f, "# {}", line.replace('\\', "?"))?;
        }
        let verified = self.relays.iter().filter(|relay| relay.verdict.ok).count();
        writeln!(
            f,
            "# {verified} of {} relays verified in {:.2} s",
            self.relays.len(),
            self.seconds
        )?;
        f.write_str(&self.torrc)
    }
}
