//! Whether the nodes' enclaves fit the memory that the BIOS sets aside.

use std::fs;
use std::path::Path;

use super::finding::Finding;
use crate::image::{self, Image};
use crate::status::host::Place;

/// The `enclave_size` of each manifest in `folder`, in bytes.
fn size_of_enclaves(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path());
    let size = |text: String| {
        let value = text.lines().find_map(|line| line.strip_prefix("enclave_size = \""))?;
        let (number, unit) = value.split_at(value.find(['M', 'G'])?);
        Some(number.parse::<u64>().ok()? << if unit.starts_with('G') { 30 } else { 20 })
    };
    let manifests = files.filter(|file| file.to_string_lossy().ends_with(".manifest.template"));
    manifests.filter_map(|file| size(fs::read_to_string(file).ok()?)).sum()
}

pub fn check(epc_bytes: u64, instances: &[Place]) -> Finding {
    let need_of = |place: &Place| {
        let image = place.folder.join(image::IN_NODE);
        let has_stack = place.folder.join("tunnel.toml").exists();
        size_of_enclaves(&image)
            + if has_stack { size_of_enclaves(&image.join("stack")) } else { 0 }
    };
    let needs: Vec<_> = instances.iter().filter(|place| place.is_enabled()).map(need_of).collect();
    let one = || Image::find(None).map_or(0, |image| size_of_enclaves(image.folder()));
    judge(epc_bytes, &if needs.is_empty() { vec![one()] } else { needs })
}

fn judge(epc_bytes: u64, needs: &[u64]) -> Finding {
    let (have, need) = (epc_bytes >> 20, needs.iter().sum::<u64>() >> 20);
    let who = if needs.len() == 1 {
        "one node takes".into()
    } else {
        format!("{} nodes take", needs.len())
    };
    let detail = format!("{who} {need} MiB of enclave memory, and the host has {have}");
    match have {
        0 => Finding::skipped("needs SGX turned on"),
        _ if have >= need => Finding::ok(detail),
        _ => Finding::warning(
            format!("{detail}; Linux pages the rest, so nodes start and run slowly"),
            "Raise the PRMRR size in the BIOS, or run fewer nodes here. A handover takes one more \
             enclave for a moment.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::super::State;
    use super::*;

    #[test]
    fn the_nodes_need_is_held_against_the_hosts_memory() {
        // tor, the web server and the stack, at least.
        let manifests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../manifests");
        assert!(size_of_enclaves(&manifests) >= 10 << 30);
        assert_eq!(judge(8 << 30, &[4 << 30; 2]).state, State::Ok);
        let short = judge(168 << 20, &[4 << 30; 2]);
        assert_eq!(short.state, State::Warning);
        assert!(
            short.detail.starts_with("2 nodes take 8192 MiB") && short.detail.contains("has 168")
        );
    }
}
