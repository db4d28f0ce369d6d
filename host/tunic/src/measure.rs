//! `tunic measure`.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tunic_attest::Measurement;
use tunic_common::{Outcome, print_report, say};
use tunic_protocol::PlatformKind;
use tunic_torrc::PROGRAM;
use tunic_web_settings::tls;

use crate::image::Image;

#[derive(clap::Args)]
pub struct Args {
    /// Print this platform's measurement and nothing else: sgx, emulated, direct or native
    #[arg(long)]
    platform: Option<PlatformKind>,
    /// Which of this command's images [default: tor]
    #[arg(long, value_parser = [PROGRAM, tls::PROGRAM, tunic_tls_settings::PROGRAM])]
    program: Option<String>,
    /// The image [default: the one that came with this command]
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    /// Absent without Gramine, as `simulated.direct` is.
    mrenclave: Option<Measurement>,
    simulated: Simulated,
}

#[derive(Serialize)]
struct Simulated {
    direct: Option<Measurement>,
    native: Measurement,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mrenclave {
            Some(mrenclave) => writeln!(f, "MRENCLAVE  {mrenclave}")?,
            None => writeln!(f, "MRENCLAVE  none: this image was built without Gramine")?,
        }
        if let Some(direct) = self.simulated.direct {
            writeln!(f, "direct     {direct}  SIMULATED")?;
        }
        writeln!(f, "native     {}  SIMULATED", self.simulated.native)
    }
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let image = match &self.program {
            Some(name) => Image::find_for(name, self.image.as_deref())?,
            None => Image::find(self.image.as_deref())?,
        };
        if let Some(platform) = self.platform {
            let measurement = image.measurement(platform)?;
            if platform != PlatformKind::Sgx {
                say!("This measurement is SIMULATED.");
            }
            print_report(&measurement, self.json)?;
            return Ok(Outcome::Fine);
        }

        let with_gramine = |platform| image.has_gramine().then(|| image.measurement(platform));
        let report = Report {
            mrenclave: with_gramine(PlatformKind::Sgx).transpose()?,
            simulated: Simulated {
                direct: with_gramine(PlatformKind::Direct).transpose()?,
                native: image.measurement(PlatformKind::Native)?,
            },
        };
        print_report(&report, self.json)?;
        Ok(Outcome::Fine)
    }
}
