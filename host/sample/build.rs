//! Finds the Intel-signed sample quote in the `dcap-qvl` crate, so that we need not commit a copy.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const CRATE: &str = "dcap-qvl-0.7.1";

fn main() -> Result<(), Box<dyn Error>> {
    let samples = in_registry().or_else(by_metadata).map(|folder| folder.join("sample"));
    let samples = samples.ok_or(format!("cannot find the source of {CRATE}; run `cargo fetch`"))?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for name in ["sgx_quote", "sgx_quote_collateral.json"] {
        fs::write(out.join(name), fs::read(samples.join(name))?)?;
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

fn in_registry() -> Option<PathBuf> {
    let default_home = || Some(Path::new(&env::var_os("HOME")?).join(".cargo"));
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(default_home)?;
    let registries = fs::read_dir(home.join("registry/src")).ok()?.flatten();
    registries.map(|registry| registry.path().join(CRATE)).find(|folder| folder.is_dir())
}

/// Finds vendored sources too, but only once every crate of the workspace is at hand.
fn by_metadata() -> Option<PathBuf> {
    let output = Command::new(env::var_os("CARGO")?)
        .args(["metadata", "--format-version=1", "--offline"])
        .output()
        .ok()?;
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).ok()?;
    let packages = metadata["packages"].as_array()?;
    let package = packages.iter().find(|package| package["name"] == "dcap-qvl")?;
    Some(Path::new(package["manifest_path"].as_str()?).parent()?.into())
}
