//! Puts the thresholds' values, the built-in ones or the operator's, in place of their names.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml::{Table, Value};
use tunic_common::files;

/// Where the monitoring role writes the inventory's thresholds.
const HOSTS_FILE: &str = "/etc/tunic/thresholds.toml";
const MAX_LEN: usize = 64 << 10;

/// The terms of alerts.toml that name a threshold.
const TERMS: [&str; 7] =
    ["above", "below", "expires_within", "older_than", "over", "rises_by", "waking_time"];

/// Takes `[thresholds]` out of `table`, and fills in the rest. `file` overrides some.
pub fn resolve(mut table: Table, file: Option<&Path>) -> Result<Value> {
    let mut values: Table = table.remove("thresholds").context("no thresholds")?.try_into()?;
    if let Some(file) = file.or(Some(Path::new(HOSTS_FILE)).filter(|it| it.exists())) {
        let text = files::read("thresholds", file, MAX_LEN)?;
        set(&mut values, &String::from_utf8_lossy(&text))
            .with_context(|| format!("cannot use the thresholds in {}", file.display()))?;
    }
    let mut table = Value::Table(table);
    fill(&mut table, &values);
    Ok(table)
}

fn set(values: &mut Table, text: &str) -> Result<()> {
    for (name, new) in toml::from_str::<Table>(text.trim_start_matches('\u{feff}'))? {
        let Some(old) = values.get(&name) else {
            let known = Vec::from_iter(values.keys().map(String::as_str)).join(", ");
            bail!("there is no threshold {name:?}; the names are {known}");
        };
        let whole = new.as_integer();
        if old.is_float() {
            let share = new.as_float().or(whole.map(|it| it as f64));
            ensure!(
                share.is_some_and(|it| (0.0..=1.0).contains(&it)),
                "{name} must be from 0 to 1, without quotes"
            );
        } else {
            ensure!(
                whole.is_some_and(|it| it >= 0),
                "{name} must be a whole number, such as {old}, without quotes or a unit"
            );
        }
        values.insert(name, new);
    }
    Ok(())
}

fn fill(value: &mut Value, values: &Table) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, values)),
        Value::Table(table) => {
            for (term, item) in table {
                let name = item.as_str().filter(|_| TERMS.contains(&term.as_str()));
                match name.and_then(|name| values.get(name)) {
                    Some(number) => *item = number.clone(),
                    None => fill(item, values),
                }
            }
        }
        _ => {}
    }
}
