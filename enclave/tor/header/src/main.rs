//! Runs cbindgen on single source files, which needs neither its command line nor cargo's metadata.

use std::env;
use std::error::Error;

use cbindgen::{Builder, Config};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [config, header, sources @ ..] = &arguments[..] else {
        return Err("usage: tunic-header CONFIG HEADER SOURCE...".into());
    };
    let builder = Builder::new().with_config(Config::from_file(config)?);
    // A header that has not changed keeps its time, so no C is compiled again.
    sources.iter().fold(builder, Builder::with_src).generate()?.write_to_file(header);
    Ok(())
}
