//! Fetching policies and collateral. Every client asks for the same: whole policies, and every CPU
//! model. So no request shows which relays it uses.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::Serialize;
use tunic_attest::Refusal;
use tunic_common::{Outcome, now, print_report};
use tunic_verifier::collateral::{Request, refresh};
use tunic_verifier::http::{Route, is_remote};
use tunic_verifier::policy::Source;

use crate::control::Control;
use crate::fetcher::over_plain_tor;
use crate::folder::{COLLATERAL, Folder, TORRC};
use crate::settings::Settings;
use crate::status::{Coverage, State, Survey, ends};

/// What came of asking each address.
#[derive(Serialize)]
pub struct Report {
    over_tor: bool,
    pub fetched: Vec<Fetched>,
}

#[derive(Serialize)]
pub struct Fetched {
    address: String,
    ok: bool,
    /// It answered, with a policy that is not taken.
    refused: bool,
    detail: String,
}

impl Fetched {
    fn new(address: &str, result: Result<String>) -> Self {
        let refused = result.as_ref().is_err_and(|error| error.is::<Refusal>());
        let (ok, detail) = (result.is_ok(), result.unwrap_or_else(|error| format!("{error:#}")));
        Self { address: address.into(), ok, refused, detail }
    }
}

/// Each file's time is when it was last confirmed. One from the future counts as old.
fn is_older(file: &Path, age: Duration) -> bool {
    let elapsed =
        file.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
    elapsed.is_none_or(|elapsed| elapsed >= age)
}

fn files(folder: &Folder, settings: &Settings) -> Vec<PathBuf> {
    let policies = settings.trust.follow.iter().map(|source| folder.policy_of(source));
    policies.chain([folder.path(COLLATERAL)]).collect()
}

/// Whether a file is missing, or was last confirmed `age` ago.
pub fn is_due(folder: &Folder, settings: &Settings, age: Duration) -> bool {
    files(folder, settings).iter().any(|file| is_older(file, age))
}

/// Fetches each file that is due. One that cannot be had stays as it was.
pub fn update(folder: &Folder, settings: &Settings, route: Route, age: Duration) -> Report {
    let mut report = update_policies(folder, settings, route, age);
    if is_older(&folder.path(COLLATERAL), age) {
        report.fetched.push(update_collateral(folder, settings, route));
    }
    report
}

pub fn update_policies(
    folder: &Folder,
    settings: &Settings,
    route: Route,
    age: Duration,
) -> Report {
    let due = settings.trust.follow.iter().filter(|it| is_older(&folder.policy_of(it), age));
    let fetched = due.map(|it| Fetched::new(&it.address, policy(it, &folder.policy_of(it), route)));
    Report { over_tor: matches!(route, Route::Tor(_)), fetched: fetched.collect() }
}

pub fn update_collateral(folder: &Folder, settings: &Settings, route: Route) -> Fetched {
    Fetched::new(&settings.collateral_url, collateral(folder, settings, route))
}

fn policy(source: &Source, file: &Path, route: Route) -> Result<String> {
    let (signed, _) = source.follow(file, route)??;
    File::open(file)?.set_modified(SystemTime::now())?;
    let policy = signed.policy();
    Ok(format!("policy version {}, which {}", policy.version, ends(policy.expires)))
}

fn collateral(folder: &Folder, settings: &Settings, route: Route) -> Result<String> {
    let (builds, file) = (folder.builds(&settings.trust)?, folder.path(COLLATERAL));
    let mut request = Request::new(&settings.collateral_url, builds.attestation_root);
    (request.all, request.route) = (true, route);
    request.wanted.least = builds.min_tcb_evaluation;
    if file.exists() && tunic_trust::read_collateral(&file).is_err() {
        std::fs::remove_file(&file)?;
    }
    Ok(Coverage::of(&refresh(&file, &request, now())?.0).to_string())
}

/// `tunic-client update`.
pub fn on_demand(folder: &Folder, without_tor: bool, json: bool) -> Result<Outcome> {
    let (settings, mut control) = folder.open()?;
    let fetch = |route| update(folder, &settings, route, Duration::ZERO);
    let state = control.as_mut().map(Survey::of).transpose()?.map(|survey| survey.state);
    let report = match control.as_mut().filter(|_| state == Some(State::Ready)) {
        _ if without_tor => fetch(Route::Direct),
        Some(control) => fetch(control.route()?),
        None => over_plain_tor(folder, &folder.path(TORRC), &settings, fetch)?,
    };
    folder.write_builds(&settings.trust)?;
    control.iter_mut().try_for_each(Control::reload)?;
    print_report(&report, json)?;
    report.outcome()
}

impl Report {
    pub fn outcome(&self) -> Result<Outcome> {
        let failed = || self.fetched.iter().filter(|it| !it.ok);
        ensure!(
            failed().all(|it| it.refused),
            "not everything could be fetched; what was held stays"
        );
        Ok(Outcome::of(failed().next().is_none()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fetched:")?;
        for Fetched { address, ok, refused, detail } in &self.fetched {
            let verdict = if *ok {
                ""
            } else if *refused {
                "REFUSED "
            } else {
                "FAILED "
            };
            let way = match (is_remote(address), self.over_tor) {
                (false, _) => "",
                (true, true) => ", over Tor",
                (true, false) => ", WITHOUT Tor",
            };
            write!(f, "\n  {address}{way}: {verdict}{detail}")?;
        }
        Ok(())
    }
}
