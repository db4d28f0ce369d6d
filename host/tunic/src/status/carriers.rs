//! What carries secureTCP outside the enclaves: this host's forwarder and its gateway.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::host::{contents, open_regular};
use super::metrics::Metrics;
use crate::node::folder::MAX_TEXT_LEN;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Carriers {
    /// The forwarder's socket. One should answer if the socket's folder exists
    #[arg(long, value_name = "SOCKET", default_value = "/run/tunic-forwarder/socket")]
    forwarder: PathBuf,
    /// The --metrics file of `tunic gateway sync`, if this host is a gateway
    #[arg(long, value_name = "FILE", default_value = "/var/lib/tunic-gateway/metrics.prom")]
    gateway: PathBuf,
}

impl Carriers {
    /// The metrics of both. A host that has neither has none.
    pub fn observe(&self) -> Metrics {
        let written = contents(open_regular(&self.gateway));
        let mut metrics = Metrics::parse_only("tunic_gateway_", &String::from_utf8_lossy(&written));
        if self.forwarder.parent().is_some_and(Path::exists) {
            let said = match ask(&self.forwarder) {
                // A user who may not ask learns nothing, neither good nor bad.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return metrics,
                said => Metrics::parse_only("tunic_forwarder_", &said.unwrap_or_default()),
            };
            metrics.extend(&said, |_| {});
            let is_up = said.sum("tunic_forwarder_link_up").is_some();
            metrics.gauge("tunic_forwarder_up", "Whether the forwarder answers", &[], is_up);
        }
        metrics
    }
}

fn ask(socket: &Path) -> io::Result<String> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"metrics\n")?;
    io::read_to_string(stream.take(MAX_TEXT_LEN as u64))
}
