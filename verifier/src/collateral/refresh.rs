//! Fetching a whole bundle, and replacing the file only if all of it is sound.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tunic_attest::collateral::{Entry, PckCa, QuoteCollateralV3};
use tunic_attest::{AttestationRoot, Collateral, Hex};
use tunic_common::{files, text};

use super::client::{Client, QE_IDENTITY, TCB_INFO, Unsound, Wanted};
use super::documents::{SignedJson, root_certificate};
use super::service::Service;
use crate::http::Route;

/// Intel's Provisioning Certification Service.
pub const INTEL_URL: &str = "https://api.trustedservices.intel.com";
/// Intel's service has no `rootcacrl`; the root certificate names this instead.
const INTEL_ROOT_CRL_URL: &str =
    "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der";
/// Where a service has API v4.
pub const API: &str = "/sgx/certification/v4";

/// The most CPU models in a bundle.
pub const MAX_MODELS: usize = 64;

/// What to fetch, and from where.
#[derive(Clone, Debug)]
pub struct Request {
    /// The service, with or without the API's path.
    pub url: String,
    /// Where the root CA's revocation list is, if not at the service.
    pub root_crl_url: Option<String>,
    /// A TLS root in PEM, in place of the system's.
    pub tls_ca: Option<Vec<u8>>,
    /// Who must have signed the collateral.
    pub root: AttestationRoot,
    /// Which TCB evaluation. No model goes back to an older one than the file has.
    pub wanted: Wanted,
    /// Models that the service must know.
    pub required: Vec<Hex<6>>,
    /// Models that strangers name, most wanted first. One that is unknown or past the limit is
    /// left out, so that no relay can spoil the refresh.
    pub optional: Vec<Hex<6>>,
    /// Whether to take every model that the service lists, too.
    pub all: bool,
    /// The way to the service.
    pub route: Route,
}

impl Request {
    /// Asks `url` for the models that the file has.
    pub fn new(url: &str, root: AttestationRoot) -> Self {
        let (required, optional, wanted) = Default::default();
        Self {
            url: url.into(),
            root_crl_url: None,
            tls_ca: None,
            root,
            wanted,
            required,
            optional,
            all: false,
            route: Route::Direct,
        }
    }
}

/// Refreshes the bundle at `path`, and returns it with notes on what was left out.
/// On any failure the file stays as it was.
pub fn refresh(path: &Path, request: &Request, now: u64) -> Result<(Collateral, Vec<String>)> {
    let old = match path.exists() {
        true => Collateral::parse(&text::read("collateral", path, Collateral::MAX_LEN)?)
            .with_context(|| {
                format!("cannot refresh {}; move it away to start anew", path.display())
            })?,
        false => Collateral::default(),
    };
    let (new, notes) = fetch(request, &old, now)
        .with_context(|| format!("{} was left as it was", path.display()))?;
    files::write(path, new.to_json())?;
    Ok((new, notes))
}

/// Fetches a bundle to take the place of `old`.
pub fn fetch(request: &Request, old: &Collateral, now: u64) -> Result<(Collateral, Vec<String>)> {
    let host = request.url.trim_end_matches('/').trim_end_matches(API);
    let service = Service::new(host, request.tls_ca.as_deref(), request.route)?;
    let root = root_certificate(&request.root)?;
    let client = Client { service, base: format!("{host}{API}"), root, now };
    let mut notes = Vec::new();
    let models = models(request, old, &client, &mut notes)?;

    let newest_held = old.entries().iter().map(|entry| entry.evaluation).max().unwrap_or(0);
    let wanted = Wanted { least: request.wanted.least.max(newest_held), ..request.wanted };
    let qe = client
        .signed("qe/identity?", &QE_IDENTITY, wanted)?
        .context("the service has no quoting enclave identity; is it a service with API v4?")?;
    require_evaluation(&qe, request.wanted.least, newest_held)?;
    let root_ca_crl = client.root_crl(&match &request.root_crl_url {
        Some(url) => url.clone(),
        None if host == INTEL_URL => INTEL_ROOT_CRL_URL.into(),
        None => format!("{}/rootcacrl", client.base),
    })?;
    let mut pck_crls = Vec::new();
    for ca in [PckCa::Processor, PckCa::Platform] {
        let lack = format!("the service has no revocation list for the {} CA", ca.as_id_str());
        match client.pck_crl(ca.as_id_str())? {
            Some(list) => pck_crls.push(list),
            None if old.entries().iter().any(|held| held.ca == ca) => return Err(anyhow!(lack)),
            None => notes.push(lack),
        }
    }

    let (mut documents, mut kept) = (Vec::new(), Vec::new());
    for fmspc in models {
        let held = || old.entries().iter().filter(move |held| held.fmspc == fmspc);
        let tcb = match tcb_info(&client, fmspc, wanted)? {
            Ok(tcb) => {
                let had = held().map(|held| held.evaluation).max().unwrap_or(0);
                require_evaluation(&tcb, request.wanted.least, had).map(|()| tcb)
            }
            Err(cause) => Err(cause),
        };
        match tcb {
            Ok(tcb) => documents.extend(pck_crls.iter().map(|(chain, list)| QuoteCollateralV3 {
                pck_crl_issuer_chain: chain.clone(),
                root_ca_crl: root_ca_crl.clone(),
                pck_crl: list.clone(),
                tcb_info_issuer_chain: tcb.chain.clone(),
                tcb_info: tcb.text.clone(),
                tcb_info_signature: tcb.signature.clone(),
                qe_identity_issuer_chain: qe.chain.clone(),
                qe_identity: qe.text.clone(),
                qe_identity_signature: qe.signature.clone(),
                pck_certificate_chain: None,
            })),
            Err(cause) if request.required.contains(&fmspc) => return Err(cause),
            // Nobody signs that a model is gone, so no service can take one away before its time.
            Err(cause) => {
                let stays: Vec<&Entry> = held().filter(|held| now <= held.next_update).collect();
                let fate = if stays.is_empty() { "left out" } else { "kept, until it expires," };
                notes.push(format!("{fate} FMSPC {fmspc}: {cause:#}"));
                kept.extend(stays.into_iter().map(|held| held.documents.clone()));
            }
        }
    }
    ensure!(!documents.is_empty(), "no CPU model was refreshed: {}", notes.join("; "));
    documents.extend(kept);
    // Parsed as a verifier will, which holds it to the size limit too.
    Ok((Collateral::parse(Collateral::from_documents(documents)?.to_json().as_bytes())?, notes))
}

/// The models to ask for: those named, those held, and then as many others as fit.
fn models(
    request: &Request,
    old: &Collateral,
    client: &Client,
    notes: &mut Vec<String>,
) -> Result<Vec<Hex<6>>> {
    let held = old.entries().iter().map(|entry| entry.fmspc);
    let mut models: Vec<_> = request.required.iter().copied().chain(held).collect();
    let kept = BTreeSet::from_iter(&models).len();
    ensure!(kept <= MAX_MODELS, "the limit is {MAX_MODELS} CPU models in a bundle");
    models.extend(&request.optional);
    if request.all || models.is_empty() {
        match client.models()? {
            Some(listed) => models.extend(listed),
            None => notes.push("the service has no list of CPU models, as no PCCS has".into()),
        }
    }
    let mut seen = BTreeSet::new();
    models.retain(|model| seen.insert(*model));
    ensure!(
        !models.is_empty(),
        "no CPU model is named, and the service lists none; use Intel's, or pass --fmspc, or \
         --descriptors or --evidence with evidence in it"
    );
    if let Some(excess @ 1..) = models.len().checked_sub(MAX_MODELS) {
        notes.push(format!("left out {excess} rare models past the limit of {MAX_MODELS}"));
        models.truncate(MAX_MODELS);
    }
    Ok(models)
}

/// The inner error concerns this model alone, and the outer one the service.
fn tcb_info(client: &Client, fmspc: Hex<6>, wanted: Wanted) -> Result<Result<SignedJson>> {
    #[derive(serde::Deserialize)]
    struct Model {
        fmspc: Hex<6>,
    }
    let query = format!("tcb?fmspc={}&", hex::encode_upper(fmspc.0));
    Ok(match client.signed(&query, &TCB_INFO, wanted) {
        Ok(Some(tcb)) if serde_json::from_str::<Model>(&tcb.text)?.fmspc == fmspc => Ok(tcb),
        Ok(Some(_)) => Err(anyhow!("the service answered with TCB info for another FMSPC")),
        Ok(None) => Err(anyhow!("the service does not know FMSPC {fmspc}")),
        Err(error) if error.is::<Unsound>() => Err(error),
        Err(error) => return Err(error),
    })
}

fn require_evaluation(document: &SignedJson, demanded: u32, held: u32) -> Result<()> {
    let newest = document.evaluation;
    ensure!(
        newest >= demanded,
        "the policy demands TCB evaluation {demanded}, and the service's newest is {newest}; \
         refresh the PCCS's cache, or ask Intel's service"
    );
    ensure!(
        newest >= held,
        "the service has TCB evaluation {newest}, older than the file's {held}; refresh the PCCS's \
         cache, or ask Intel's service"
    );
    Ok(())
}
