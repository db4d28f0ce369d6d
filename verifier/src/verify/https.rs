//! `verify --https`: where the key of a live TLS server is.
//!
//! 1. An ordinary handshake shows the key that visitors get, and that the server holds it.
//! 2. A second one, to the same address, fetches the evidence. Gramine's RA-TLS has its quote in
//!    the first certificate instead.
//! 3. The evidence must pass, and name the key of step 1. Whoever sent it does not matter.
//! 4. That key must count as born inside, even under a policy that allows imported identities.

use std::fmt;
use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::ssl::HandshakeError;
use openssl::x509::X509;
use serde::Serialize;
use tunic_attest::quote::{GenuineQuote, Processor};
use tunic_attest::{Attested, Check, Evidence, ExpectKeys, Hex, Refusal, Role, require};
use tunic_web_settings::tls::EVIDENCE_NAME;

use super::report::field;
use super::{Question, Terms};
use crate::tls::{self, Bounded, Certificate, Server, ratls};

/// What browsers offer. A proxy may choose the server by it.
const PROTOCOLS: &[u8] = b"\x02h2\x08http/1.1";

/// What the ordinary handshake showed.
#[derive(Clone, Debug, Serialize)]
pub struct Seen {
    /// The address that answered.
    pub address: SocketAddr,
    /// The host's other addresses, which were not checked.
    pub other_addresses: Vec<SocketAddr>,
    /// The site that was asked for.
    pub server_name: Option<String>,
    /// The key that it proved to hold.
    pub tls_key: Hex<32>,
}

/// Checks a web node or a tls node. The outer error means that no verdict was reached.
pub fn check(
    question: &Question,
    server: &Server,
    timeout: Duration,
) -> Result<(Seen, Result<Attested, Refusal>)> {
    check_as(question, false, server, timeout)
}

/// As [`check`]. If it `insists_on_program`, only the question's will do.
pub(super) fn check_as(
    question: &Question,
    insists_on_program: bool,
    server: &Server,
    timeout: Duration,
) -> Result<(Seen, Result<Attested, Refusal>)> {
    let (seen, ordinary) = visit(server, timeout)?;
    let verdict = ask_for_evidence(seen.address, &ordinary, timeout)?.and_then(|evidence| {
        // Either program will do, and the policy must list the build under the one that it claims.
        let role = evidence.dangerously_unverified_claims().role;
        let is_free = role == Role::Tls && !insists_on_program;
        let program = if is_free { role.program() } else { question.program };
        let question = Question { program, ..*question };
        let attested =
            question.judge(&evidence, &[Role::Web, Role::Tls], ExpectKeys::Tls(seen.tls_key))?;
        // `allow_imported` is for old relays. A TLS key with a copy outside proves nothing.
        require!(
            !attested.imported,
            Origin,
            "the key was imported or born below the policy's min_birth, so a copy may be outside; \
             the site needs a new node"
        );
        Ok(attested)
    });
    Ok((seen, verdict))
}

/// Checks a server that uses Gramine's RA-TLS.
pub fn check_ratls(
    terms: &Terms,
    server: &Server,
    timeout: Duration,
) -> Result<(Seen, Result<GenuineQuote, Refusal>)> {
    let (seen, certificate) = visit(server, timeout)?;
    Ok((seen, terms.check_certificate(&certificate)))
}

/// The CPU model that either kind of server names, truly or not.
pub fn cpu_model(server: &Server, timeout: Duration) -> Result<Hex<6>> {
    let (seen, ordinary) = visit(server, timeout)?;
    let quote = match ratls::read(&ordinary) {
        Ok(carried) => carried.quote.to_vec(),
        Err(_) => ask_for_evidence(seen.address, &ordinary, timeout)??.quote().to_vec(),
    };
    Ok(Processor::dangerously_unverified(&quote)?.fmspc)
}

fn visit(server: &Server, timeout: Duration) -> Result<(Seen, Certificate)> {
    let unreachable = || format!("cannot connect to {server}; check the name and the port");
    let found = (&server.host[..], server.port).to_socket_addrs().with_context(unreachable)?;
    let mut other_addresses: Vec<_> = found.collect();
    let stream = Bounded::connect(other_addresses.clone(), timeout).with_context(unreachable)?;
    let address = stream.peer().with_context(unreachable)?;
    other_addresses.retain(|other| *other != address);

    let certificate = handshake(stream, server.name.as_deref(), PROTOCOLS)
        .and_then(|answer| answer.map_err(|cause| anyhow!("{} ({cause})", hint(&cause))))
        .and_then(|certificate| Ok(Certificate::new(&certificate)?))
        .with_context(|| format!("no TLS session with {server}"))?;
    let (server_name, tls_key) = (server.name.clone(), certificate.key_digest());
    Ok((Seen { address, other_addresses, server_name, tls_key }, certificate))
}

fn ask_for_evidence(
    address: SocketAddr,
    ordinary: &Certificate,
    timeout: Duration,
) -> Result<Result<Evidence, Refusal>> {
    let stream = Bounded::connect([address], timeout)
        .with_context(|| format!("cannot connect to {address} a second time"))?;
    // A server may have several keys, each in a node of its own. This names the one that is meant.
    let key = format!("tunic-key:{}", ordinary.key_digest());
    let protocols = [PROTOCOLS, &[key.len() as u8], key.as_bytes()].concat();
    let answer = handshake(stream, Some(EVIDENCE_NAME), &protocols)
        .with_context(|| format!("cannot ask {address} for its evidence"))?;
    Ok(evidence_in(answer, ordinary))
}

fn hint(cause: &str) -> &'static str {
    if cause.contains("bad signature") {
        "the server does not hold its certificate's key; on a tls node's, it needs the drop-in libssl"
    } else if cause.contains("alert") {
        "the server breaks off the handshake; see its log, and `tunic status` on its host"
    } else {
        "is that an HTTPS port?"
    }
}

/// The certificate whose key the server holds, or how it broke off. Silence is the outer error.
fn handshake(
    stream: Bounded,
    name: Option<&str>,
    protocols: &[u8],
) -> Result<Result<X509, String>> {
    let mut client = tls::client()?;
    client.set_alpn_protos(protocols)?;
    name.map(|name| client.set_hostname(name)).transpose()?;
    let mut session = match client.connect(stream) {
        Ok(session) => session,
        Err(HandshakeError::SetupFailure(error)) => return Err(error.into()),
        Err(HandshakeError::Failure(stopped) | HandshakeError::WouldBlock(stopped)) => {
            let error = stopped.error();
            if error.io_error().is_some_and(|error| error.kind() == ErrorKind::TimedOut) {
                bail!("it timed out; --timeout allows longer");
            }
            let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason());
            return Ok(Err(reason.unwrap_or("it hung up").into()));
        }
    };
    // A courtesy that keeps an error out of the server's log.
    let _ = session.shutdown();
    Ok(session.ssl().peer_certificate().ok_or_else(|| "it showed no certificate".into()))
}

fn evidence_in(answer: Result<X509, String>, ordinary: &Certificate) -> Result<Evidence, Refusal> {
    let cause = match answer {
        Ok(certificate) => match Certificate::new(&certificate)?.evidence()? {
            Some(evidence) => return Ok(evidence),
            None => format!("its certificate for {EVIDENCE_NAME} has no evidence"),
        },
        Err(cause) => format!("it makes no session for {EVIDENCE_NAME} ({cause})"),
    };
    let advice = match ratls::read(ordinary) {
        Ok(_) => "it seems to use Gramine's RA-TLS, which --mrenclave and --collateral check",
        Err(_) => "it is no web node, or a proxy in front of it does not pass that name on",
    };
    Err(Refusal::new(Check::NoEvidence, format_args!("{cause}: {advice}")))
}

impl Seen {
    /// Adds this to the report on the enclave.
    pub(super) fn around<R, T>(self, enclave: R, verdict: &Result<T, Refusal>) -> Report<R> {
        let pin = verdict.is_ok().then(|| format!("sha256//{}", STANDARD.encode(self.tls_key.0)));
        Report { enclave, seen: self, pin }
    }
}

#[derive(Serialize)]
pub(super) struct Report<R> {
    #[serde(flatten)]
    enclave: R,
    #[serde(flatten)]
    seen: Seen,
    /// The key as curl takes it, if it passed.
    pin: Option<String>,
}

impl<R: fmt::Display> fmt::Display for Report<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Seen { address, other_addresses, server_name, tls_key } = &self.seen;
        writeln!(f, "{}", self.enclave.to_string().trim_end())?;
        let site = server_name.as_ref().map(|name| format!(", asked for {name}"));
        field(f, "server", format_args!("{address}{}", site.unwrap_or_default()))?;
        field(f, "server's key", tls_key)?;
        other_addresses.iter().try_for_each(|other| field(f, "not checked", other))?;
        let Some(pin) = &self.pin else { return Ok(()) };
        writeln!(
            f,
            "The evidence puts the key of this handshake in that enclave. It does not show who owns\n\
             the name, what is served, who reads it behind the enclave, or that every visitor gets\n\
             this key. To insist on it:\n  curl --pinnedpubkey '{pin}' URL"
        )
    }
}
