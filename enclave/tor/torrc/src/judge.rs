//! From the operator's and the policy's entries to the text that tor gets.

use tunic_text::printable;

use crate::table::{Rule, rule_of};
use crate::text::{self, Line};
use crate::tunnel;
use crate::value::{self, Verdict};
use crate::{Class, Command, Entry, Finding, Kind, Paths, Role, Source, limits_exposure, role};

/// A configuration that passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effective {
    /// All that tor gets: no defaults file and no command line go with it.
    pub text: String,
    /// The lines that were set aside.
    pub notices: Vec<Finding>,
    /// The folders under [`Paths::onion`] that the text names, in its order.
    pub onion_services: Vec<String>,
    /// For each of the text's first lines, the index of the torrc's entry that it stands for.
    /// `None` for the policy's; the lines beyond are the enclave's own.
    pub origins: Vec<Option<usize>>,
}

/// What decides, besides the policy, which lines a node takes.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// Its role.
    pub role: Role,
    /// Whether it is on secureTCP, where it also refuses what would take links out of the tunnel.
    pub in_tunnel: bool,
}

impl Placement {
    /// Judges a torrc under a policy's tor options. The error holds every refusal, and no notice.
    ///
    /// An empty torrc passes in each of tor's roles. It leaves the network off in all but a
    /// client's, since the others have nothing to serve.
    pub fn judge(
        self,
        torrc: &[Entry],
        policy: &[Entry],
        paths: &Paths,
    ) -> Result<Effective, Vec<Finding>> {
        let role = self.role;
        if matches!(role, Role::Web | Role::Tls) {
            let reason = "tor does not run in this role, whose settings go in web.toml";
            return Err(vec![Finding::missing("", Kind::Refused, reason.into())]);
        }
        let mut court =
            Court { place: self, paths, lines: vec![], onion_services: vec![], findings: vec![] };
        court.hear(Source::Policy, policy);
        court.hear(Source::Torrc, torrc);
        if torrc.is_empty() && role != Role::Client {
            court.lines.extend(text::offline_lines(role));
            let reason = format!("an empty torrc leaves the network off in the {role} role");
            court.findings.push(Finding::missing("", Kind::SetAside, reason));
        } else {
            court.require_role();
        }

        let off = tunnel::OFF.split(' ').filter(|_| self.in_tunnel);
        court.lines.extend(off.map(|name| Line::set(name, "0")));
        let Court { lines, onion_services, findings, .. } = court;
        let (refusals, notices): (Vec<_>, _) =
            findings.into_iter().partition(|finding| finding.kind == Kind::Refused);
        if !refusals.is_empty() {
            return Err(refusals);
        }
        let origins = lines.iter().map(|line| line.origin).collect();
        Ok(Effective { text: text::render(lines, role, paths), notices, onion_services, origins })
    }
}

struct Court<'a> {
    place: Placement,
    paths: &'a Paths,
    lines: Vec<Line>,
    onion_services: Vec<String>,
    findings: Vec<Finding>,
}

impl Court<'_> {
    fn hear(&mut self, source: Source, entries: &[Entry]) {
        for (index, entry) in entries.iter().enumerate() {
            let (name, verdict) = match find_rule(entry) {
                Ok(rule) => (rule.name, self.verdict(source, rule, entry)),
                Err(verdict) => ("", verdict),
            };
            let (value, finding) = match verdict {
                Verdict::Keep(value) => (Some(value), None),
                Verdict::Replace(value, reason) => (Some(value), Some((Kind::SetAside, reason))),
                Verdict::Skip => (None, None),
                Verdict::SetAside(reason) => (None, Some((Kind::SetAside, reason))),
                Verdict::Refuse(reason) => (None, Some((Kind::Refused, reason))),
            };
            let origin = (source == Source::Torrc).then_some(index);
            let command = entry.command;
            self.lines.extend(value.map(|value| Line { name, command, value, origin }));
            if let Some((kind, reason)) = finding {
                self.findings.push(Finding::about(source, index, entry, kind, &reason));
            }
        }
    }

    fn verdict(&mut self, source: Source, rule: Rule, entry: &Entry) -> Verdict {
        let value = entry.given();
        if let Some(verdict) = by_class(rule, value, source, self.place.role) {
            return verdict;
        }
        if rule.is_per_service() && entry.command == Command::Clear {
            return Verdict::Refuse("`/` would clear every service; delete lines instead".into());
        }
        let verdict = value::judge(rule.name, value, self.place.role, self.paths);
        if matches!(verdict, Verdict::Refuse(_)) {
            return verdict;
        }
        let objection = tunnel::objection(rule.name, value).filter(|_| self.place.in_tunnel);
        self.against_policy(rule, value)
            .filter(|_| source == Source::Torrc)
            .or(objection.map(|reason| Verdict::Refuse(reason.into())))
            .or_else(|| self.add_service(rule, value))
            .unwrap_or(verdict)
    }

    /// Keeps the torrc's hands off an option that the policy sets.
    fn against_policy(&self, rule: Rule, value: &str) -> Option<Verdict> {
        let policy = self.lines.iter().take_while(|line| line.origin.is_none());
        let policy: Vec<_> = policy.filter(|line| line.name == rule.name).collect();
        if policy.is_empty() {
            return None;
        }
        let agrees = matches!(policy[..], [only] if only.value == value);
        // Nobody should become an exit because a notice went unread.
        let matters = limits_exposure(rule.name) || rule.name == "ExitPolicyRejectPrivate";
        Some(if matters && !agrees {
            Verdict::Refuse(
                "the policy sets it otherwise; remove the line to accept the policy's value".into(),
            )
        } else {
            Verdict::SetAside("the policy sets it".into())
        })
    }

    /// Records the service that a `HiddenServiceDir` starts. Two in one folder would share a key.
    fn add_service(&mut self, rule: Rule, value: &str) -> Option<Verdict> {
        let name = value::onion_name(value).filter(|_| rule.name == "HiddenServiceDir")?;
        if self.onion_services.contains(&name) {
            return Some(Verdict::Refuse(format!(
                "an earlier service is also named {name}; give each folder its own last component"
            )));
        }
        self.onion_services.push(name);
        None
    }

    fn require_role(&mut self) {
        let role = self.place.role;
        for &(option, example) in role::needs(role) {
            let lines = self.lines.iter().filter(|line| line.name == option);
            let is_on = role::is_on(option, lines.map(|line| (line.command, line.value.as_str())));
            let explained = |found: &Finding| found.kind == Kind::Refused && found.option == option;
            if !is_on && !self.findings.iter().any(explained) {
                let reason = format!("the {role} role needs it; add `{option} {example}`");
                self.findings.push(Finding::missing(option, Kind::Refused, reason));
            }
        }
    }
}

/// The table's row for an entry, or the verdict on one that has none.
fn find_rule(entry: &Entry) -> Result<Rule, Verdict> {
    let refuse = |reason: &str| Err(Verdict::Refuse(reason.into()));
    match (&entry.option, &entry.error) {
        _ if entry.is_include() && entry.error.is_none() => refuse(
            "an enclave reads no other file; start with `tunic run`, which flattens includes",
        ),
        (_, Some(error)) => {
            let error = printable(error.trim_end_matches('.'), 200);
            refuse(&format!("tor says \"{error}\"; correct the line"))
        }
        (None, None) => refuse(
            "tor knows no such option; check the spelling, and that a value which continues on \
             this line has a backslash before the break",
        ),
        _ if entry.obsolete => Err(Verdict::SetAside("it is obsolete, and tor ignores it".into())),
        (Some(name), None) => {
            rule_of(name).map_or_else(|| refuse("the enclave has no rule for it; remove it"), Ok)
        }
    }
}

/// The verdict that an option's class gives; `None` if the class lets it through.
fn by_class(rule: Rule, value: &str, source: Source, role: Role) -> Option<Verdict> {
    let in_policy = source == Source::Policy;
    let harmless = rule.is_harmless(value);
    // Only a line that is then left out may be empty: tor reads that as zero, which for a switch
    // such as ExitPolicyRejectPrivate is the harmful value.
    let off = harmless || value.is_empty();
    Some(match rule.class {
        _ if in_policy && rule.is_per_service() => {
            Verdict::Refuse("it belongs to one service; move it to that node's torrc".into())
        }
        Class::Refused(_) if off => Verdict::SetAside("the enclave runs that way anyway".into()),
        Class::Refused(reason) => Verdict::Refuse(reason.into()),
        Class::SetAside(_) if rule.name == "Log" && value::is_verbose_log(value) => {
            Verdict::Refuse("info and debug logs describe single circuits; log at notice".into())
        }
        Class::SetAside(reason) => Verdict::SetAside(reason.into()),
        Class::PolicyOnly(_, reason) if !in_policy && !harmless => Verdict::Refuse(format!(
            "{reason}, so only the signed policy may set it; remove it, or move it there"
        )),
        Class::Allowed(roles) | Class::DefinesRole(roles) | Class::PolicyOnly(roles, _)
            if roles.contains(&role) =>
        {
            return None;
        }
        _ if in_policy => Verdict::Skip,
        Class::DefinesRole(_) if off => Verdict::Skip,
        Class::DefinesRole(_) if rule.name == "BridgeRelay" => Verdict::Refuse(format!(
            "this is a bridge's torrc, and the {role} role would not keep it unlisted; make a node \
             with --role bridge"
        )),
        Class::DefinesRole(_) => Verdict::Refuse(format!(
            "it does not fit the {role} role; remove it, or run a second node for it"
        )),
        Class::Allowed(_) | Class::PolicyOnly(..) => {
            Verdict::SetAside(format!("the {role} role has no use for it"))
        }
    })
}
