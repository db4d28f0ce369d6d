//! A TLS server on loopback that chooses its certificate by the name asked for.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use openssl::ssl::{NameType, SniError, SslAcceptor, SslAcceptorBuilder, SslMethod, SslVersion};
use tunic_verifier::tls::Server;
use tunic_web_settings::tls::EVIDENCE_NAME;

use crate::certificates::{Extension, Key};

pub const NAME: &str = "web.test";
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Site {
    /// What it shows for [`NAME`].
    ordinary: SslAcceptorBuilder,
    /// What it shows for [`EVIDENCE_NAME`]. Any other name gets an alert.
    evidence: Option<SslAcceptorBuilder>,
}

fn showing(key: &Key, extensions: &[Extension]) -> SslAcceptorBuilder {
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).unwrap();
    builder.set_private_key(&key.0).unwrap();
    builder.set_certificate(&key.certificate(extensions)).unwrap();
    builder
}

impl Site {
    pub fn new(key: &Key, extensions: &[Extension]) -> Self {
        Self { ordinary: showing(key, extensions), evidence: None }
    }

    pub fn with_evidence(self, key: &Key, extensions: &[Extension]) -> Self {
        Self { evidence: Some(showing(key, extensions)), ..self }
    }

    pub fn up_to(mut self, version: SslVersion) -> Self {
        self.ordinary.set_max_proto_version(Some(version)).unwrap();
        self
    }

    /// Serves while `visit` runs.
    pub fn visited<T>(mut self, visit: impl FnOnce(&Server) -> T) -> T {
        let evidence = self.evidence.map(|builder| builder.build().into_context());
        self.ordinary.set_servername_callback(move |session, _| {
            match (session.servername(NameType::HOST_NAME), &evidence) {
                (Some(NAME), _) => {}
                (Some(EVIDENCE_NAME), Some(context)) => session.set_ssl_context(context).unwrap(),
                _ => return Err(SniError::ALERT_FATAL),
            }
            Ok(())
        });
        let acceptor = self.ordinary.build();
        let (listener, is_over) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), AtomicBool::new(false));
        let address = listener.local_addr().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                for stream in listener.incoming().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                    let _ = acceptor.accept(stream.unwrap());
                }
            });
            let outcome = visit(&server_at(address));
            is_over.store(true, Ordering::SeqCst);
            let _ = TcpStream::connect(address);
            outcome
        })
    }
}

pub fn server_at(address: SocketAddr) -> Server {
    Server { name: Some(NAME.into()), ..address.to_string().parse().unwrap() }
}
