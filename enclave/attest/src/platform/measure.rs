//! The simulated platform's stand-in for MRENCLAVE.

use std::path::PathBuf;
use std::{fs, io};

use crate::Measurement;
use crate::crypto::sha256;

/// Hashes a label and named files. Names and contents count; their order and paths do not.
pub fn measure(label: &str, files: &[(String, PathBuf)]) -> io::Result<Measurement> {
    let mut fields = Vec::new();
    let mut add = |field: &[u8]| {
        fields.extend((field.len() as u64).to_be_bytes());
        fields.extend(field);
    };
    add(b"tunic simulated measurement 1");
    add(label.as_bytes());
    let mut files: Vec<_> = files.iter().collect();
    files.sort();
    for (name, path) in files {
        let content = fs::read(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot measure {}: {error}", path.display()))
        })?;
        add(name.as_bytes());
        add(&sha256(&[&content]));
    }
    Ok(Measurement(sha256(&[&fields])))
}
