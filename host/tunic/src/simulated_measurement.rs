//! The simulated platform's stand-in for MRENCLAVE.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use tunic_attest::Measurement;
use tunic_attest::crypto::sha256;
use tunic_protocol::PlatformKind;

/// The measurement that a simulated CPU gives the `image` of `program`. It covers the `executable`.
/// The libraries count under Gramine, which trusts them, and for a program whose own code is one.
///
/// A controller measures releases that are newer than itself, so this cannot change.
pub fn of(
    image: &Path,
    program: &str,
    executable: &str,
    kind: PlatformKind,
) -> Result<Measurement> {
    let mut measured = vec![(executable.to_string(), image.join(executable))];
    let libraries = image.join("lib");
    if kind == PlatformKind::Direct || libraries.join(format!("libtunic_{program}.so")).exists() {
        let failure = || format!("cannot list {}", libraries.display());
        for entry in fs::read_dir(&libraries).with_context(failure)? {
            let path = entry.with_context(failure)?.path();
            measured.push((path.strip_prefix(image)?.display().to_string(), path));
        }
    }
    measure(&kind.to_string(), &measured).context("cannot measure the program")
}

/// Hashes a label and named files. Names and contents count; their order and paths do not.
fn measure(label: &str, files: &[(String, PathBuf)]) -> io::Result<Measurement> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_measurement_follows_label_names_and_contents_but_not_paths() {
        let dir = tempfile::tempdir().unwrap();
        for (file, content) in [("a", "one"), ("copy", "one"), ("b", "onf")] {
            fs::write(dir.path().join(file), content).unwrap();
        }
        let of = |label, files: &[(&str, &str)]| {
            let files: Vec<_> =
                files.iter().map(|&(name, file)| (name.into(), dir.path().join(file))).collect();
            measure(label, &files)
        };
        let base = of("tor", &[("x", "a"), ("y", "a")]).unwrap();
        assert_eq!(base, of("tor", &[("y", "copy"), ("x", "a")]).unwrap());
        assert_ne!(base, of("tor", &[("x", "a"), ("y", "b")]).unwrap());
        assert_ne!(base, of("tor", &[("x", "a"), ("z", "a")]).unwrap());
        assert_ne!(base, of("nginx", &[("x", "a"), ("y", "a")]).unwrap());
        assert!(of("tor", &[("x", "gone")]).unwrap_err().to_string().contains("gone"));
    }
}
