//! Does the work that `tests/bench/pir.py` orders and times.
//!
//! It prints a line of JSON when it is ready, and another after each order, `VERB COUNT`.

mod scan;
mod store;

use anyhow::{Context, Result, bail};
use serde_json::Value;

const USAGE: &str = "usage:
  pir-bench store auto|scan|oram RECORDS 16k|mix
  pir-bench scan RECORDS";

fn serve(ready: Value, mut obey: impl FnMut(&str, usize) -> Result<Value>) -> Result<()> {
    println!("{ready}");
    for order in std::io::stdin().lines() {
        let order = order?;
        let (verb, count) = order.split_once(' ').context("an order is VERB COUNT")?;
        println!("{}", obey(verb, count.parse()?)?);
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["store", engine, records, sizes] => {
            let mut bench = store::Bench::new(engine, records.parse()?, sizes)?;
            serve(bench.describe(), |verb, count| bench.obey(verb, count))
        }
        ["scan", records] => {
            let bench = scan::Bench::new(records.parse()?);
            serve(bench.describe(), |verb, count| bench.obey(verb, count))
        }
        _ => bail!(USAGE),
    }
}
