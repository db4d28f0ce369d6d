//! Exercises the store for `tests/test_oblivious.py`, which judges what happens.

mod leaky;
mod leaves;
mod secrets;
mod stash;

use anyhow::{Result, bail};

const USAGE: &str = "usage:
  pir-audit secrets scan|oram|both|overflowing|leaky-branch|leaky-address|leaky-length KERNEL
  pir-audit leaves oram|leaky skewed|missing|replacing COUNT
  pir-audit stash DEPTH ACCESSES";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let report = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["secrets", subject, kernel] => secrets::run(subject, tunic_pir_probes::kernel(kernel)?)?,
        ["leaves", subject, workload, count] => leaves::run(subject, workload, count.parse()?)?,
        ["stash", depth, accesses] => stash::run(depth.parse()?, accesses.parse()?)?,
        _ => bail!(USAGE),
    };
    println!("{report}");
    Ok(())
}
