//! Finds out whether a relay has been restored on another machine while this one was away.
//!
//! The directory is the one place that both copies know. Evidence says when its copy was promoted,
//! and the later one is meant to run. Only the identity's holder can sign a descriptor, and an old
//! one names no later time, so nobody on the way can make a relay give up.

use std::fs;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tunic_attest::text::utc;
use tunic_attest::{Evidence, Role};
use tunic_common::{files, now};
use tunic_protocol::mailbox::Order;
use tunic_protocol::{Stage, layout};
use tunic_torrc::staged;
use tunic_verifier::tor::descriptor::{self, Descriptor};
use tunic_verifier::tor::{Fingerprint, show_fingerprint};

use super::folder::{Folder, POLICY};
use crate::torrc::StagedText;
use crate::{Refused, image};

const TIMEOUT: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_secs(60 * 60);
/// After no authority has answered, as on a host that is cut off.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const ASKED_AT_ONCE: usize = 3;
/// Holds the promotion for which this copy has made way. Whoever wakes it again overrules that
/// one, whatever the two clocks have said.
const MADE_WAY: &str = "made-way";

/// What an authority has answered, which may be no descriptor.
type Answer = Vec<u8>;

pub struct Rival {
    due: Instant,
    asking: Option<Receiver<Answer>>,
}

impl Rival {
    /// Asks before the node can publish. If nobody answers, it may start.
    pub fn before_start(folder: &Folder) -> Result<Self> {
        let mut rival = Self { due: Instant::now(), asking: None };
        rival.conclude(folder, ask(folder).recv().ok())?;
        Ok(rival)
    }

    /// Never waits for an authority. Fails once it has retired the node.
    pub fn follow(&mut self, folder: &Folder) -> Result<()> {
        match self.asking.as_ref().map(Receiver::try_recv) {
            None if Instant::now() >= self.due => self.asking = Some(ask(folder)),
            None | Some(Err(std::sync::mpsc::TryRecvError::Empty)) => {}
            Some(answer) => self.conclude(folder, answer.ok())?,
        }
        Ok(())
    }

    fn conclude(&mut self, folder: &Folder, answer: Option<Answer>) -> Result<()> {
        self.asking = None;
        self.due = Instant::now() + if answer.is_some() { INTERVAL } else { RETRY_INTERVAL };
        let Some(promoted) = answer.and_then(|it| later_promotion(folder, &it)) else {
            return Ok(());
        };
        // Only a node that is retired may be reported as refused.
        folder.ask(Order::Retire).map_err(|error| anyhow!("cannot retire the node: {error:#}"))?;
        files::write(&folder.path(MADE_WAY), promoted.to_string())?;
        Err(Refused(format!(
            "this relay was restored on another machine at {}, so this copy is now dormant. If that \
             one is gone, wake this with `tunic handover promote`, or the playbook `restore`",
            utc(promoted)
        ))
        .into())
    }
}

fn fingerprint(folder: &Folder) -> Option<Fingerprint> {
    let status = folder.status().filter(|status| status.stage == Stage::Active)?;
    matches!(status.setup.role, Role::Relay | Role::Authority)
        .then_some(status.identity.relay?.fingerprint)
}

/// Asks a few authorities for the relay's descriptor. The channel closes when all have given up.
fn ask(folder: &Folder) -> Receiver<Answer> {
    let (sender, answers) = channel();
    let torrc = StagedText::parse(&fs::read(folder.path(staged::TORRC)).unwrap_or_default());
    // A node that has never run has no staged torrc, which says whether it may use the network.
    let publishes = folder.path(staged::TORRC).exists()
        && torrc.value("DisableNetwork") != "1"
        && torrc.value("PublishServerDescriptor") != "0";
    // The request would tie the host's own address to a relay that publishes its gateway's.
    let may_ask = publishes && !folder.path("tunnel.toml").exists();
    let Some(fingerprint) = fingerprint(folder).filter(|_| may_ask) else { return answers };
    let mut authorities = authorities(folder);
    let turn = now() as usize % authorities.len().max(1);
    authorities.rotate_left(turn);
    for authority in authorities.into_iter().take(ASKED_AT_ONCE) {
        let (sender, name) = (sender.clone(), show_fingerprint(&fingerprint));
        thread::spawn(move || {
            sender.send(get(&format!("http://{authority}/tor/server/fp/{name}")).ok()?).ok()
        });
    }
    answers
}

fn get(url: &str) -> Result<Answer> {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    let agent =
        config.http_status_as_error(false).timeout_global(Some(TIMEOUT)).build().new_agent();
    let mut response = agent.get(url).call()?;
    // A busy authority answers 503.
    anyhow::ensure!(!response.status().is_server_error());
    Ok(response.body_mut().with_config().limit(descriptor::MAX_LEN as u64).read_to_vec()?)
}

/// The DirPorts of the policy's authorities, or else of tor's own. A private directory has none
/// that would answer, and its relays' names stay off the wire.
fn authorities(folder: &Folder) -> Vec<SocketAddr> {
    let Some(policy) = folder.policy_in(POLICY) else { return Vec::new() };
    let is_private =
        |line: &String| line.to_lowercase().split_whitespace().eq(["clientsgxonly", "1"]);
    if policy.tor_options.iter().any(is_private) {
        return Vec::new();
    }
    let names_one = |line: &&String| {
        let option = line.split_whitespace().next().unwrap_or_default().to_lowercase();
        matches!(
            option.trim_start_matches('+'),
            "dirauthority" | "dirserver" | "alternatedirauthority"
        )
    };
    let lines: Vec<_> = policy.tor_options.iter().filter(names_one).map(String::as_str).collect();
    if !lines.is_empty() {
        return dir_ports(lines);
    }
    let shipped =
        image::prefix().ok().and_then(|it| fs::read_to_string(it.join("share/auth_dirs.inc")).ok());
    dir_ports(shipped.unwrap_or_default().split("\","))
}

fn dir_ports<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<SocketAddr> {
    let dir_port = |line: &str| {
        let mut words = line.split(|c: char| c.is_whitespace() || c == '"');
        let is_for_relays = words.clone().all(|word| word != "bridge");
        words.find_map(|word| word.parse::<SocketAddrV4>().ok()).filter(|_| is_for_relays)
    };
    lines.into_iter().filter_map(dir_port).map(SocketAddr::V4).collect()
}

/// When the copy behind the descriptor in `answer` was promoted, if that was on another machine
/// and after ours. On one machine, an upgrade that is rolled back leaves just such a descriptor.
fn later_promotion(folder: &Folder, answer: &[u8]) -> Option<u64> {
    let ours = Evidence::from_document(&fs::read(folder.path(layout::EVIDENCE)).ok()?).ok()??;
    let descriptor = Descriptor::parse(descriptor::split(answer).next()?).ok()?;
    let promoted = |evidence: &Evidence| evidence.dangerously_unverified_claims().promoted;
    let signed = Some(descriptor)
        .filter(|it| Some(it.fingerprint) == fingerprint(folder))
        .filter(|it| Some(it.published) >= promoted(&ours))?
        .check_signatures()
        .ok()?;
    let theirs = Evidence::from_document(signed.text).ok()??;
    let overruled = fs::read_to_string(folder.path(MADE_WAY)).ok().and_then(|it| it.parse().ok());
    let is_elsewhere = theirs.dangerously_unverified_cpu() != ours.dangerously_unverified_cpu();
    promoted(&theirs).filter(|_| is_elsewhere && promoted(&theirs) > promoted(&ours).max(overruled))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dir_ports_are_read_from_a_policys_lines_and_from_tors_list() {
        let shipped = "\"a orport=1 \"\n  \"ipv6=[2001:db8::1]:443 \"\n  \"192.0.2.1:80 AB CD\",\n\
                       \"b orport=1 bridge \"\n  \"192.0.2.2:80 AB\",\n";
        let lines = shipped.split("\",").chain(["DirAuthority c orport=1 no-v2 192.0.2.3:9030 AB"]);
        assert_eq!(
            dir_ports(lines),
            ["192.0.2.1:80", "192.0.2.3:9030"].map(|it| it.parse().unwrap())
        );
    }
}
