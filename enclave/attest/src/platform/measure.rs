//! The simulated platform's stand-in for MRENCLAVE.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ring::digest::{Context, Digest, SHA256};

use crate::crypto::prefix;
use crate::{Hex, Measurement};

/// Hashes a label and named files. Names and contents count; their order and paths do not.
pub fn measure(label: &str, files: &[(String, PathBuf)]) -> io::Result<Measurement> {
    let mut context = Context::new(&SHA256);
    let mut add = |field: &[u8]| {
        context.update(&(field.len() as u64).to_be_bytes());
        context.update(field);
    };
    add(b"tunic simulated measurement 1");
    add(label.as_bytes());
    let mut files: Vec<_> = files.iter().collect();
    files.sort();
    for (name, path) in files {
        let digest = hash_file(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot measure {}: {error}", path.display()))
        })?;
        add(name.as_bytes());
        add(digest.as_ref());
    }
    Ok(Hex(prefix(context.finish().as_ref())))
}

fn hash_file(path: &Path) -> io::Result<Digest> {
    let mut file = File::open(path)?;
    let mut context = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(context.finish()),
            Ok(len) => context.update(&buffer[..len]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
