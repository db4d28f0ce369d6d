//! The enclave's table, for people and for tools.

use std::fmt;

use serde::Serialize;
use tunic_torrc::{Class, rules};

/// Every option that has a class, by name.
#[derive(Serialize)]
pub struct Options(Vec<Row>);

#[derive(Serialize)]
struct Row {
    name: &'static str,
    class: &'static str,
    /// The roles in which tor can get the option.
    roles: Vec<String>,
    harmless: Vec<&'static str>,
    reason: Option<&'static str>,
}

pub fn list() -> Options {
    let mut rows = Vec::new();
    for rule in rules() {
        let (class, roles, reason) = match rule.class {
            Class::Allowed(roles) | Class::DefinesRole(roles) => ("allowed", roles, None),
            Class::PolicyOnly(roles, reason) => ("policy_only", roles, Some(reason)),
            Class::SetAside(reason) => ("set_aside", &[][..], Some(reason)),
            Class::Refused(reason) => ("refused", &[][..], Some(reason)),
        };
        let roles = roles.iter().map(ToString::to_string).collect();
        let harmless = rule.harmless.iter().flat_map(|all| all.split('|')).collect();
        rows.push(Row { name: rule.name, class, roles, harmless, reason });
    }
    rows.sort_by_key(|row| row.name.to_lowercase());
    Options(rows)
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Row { name, class, roles, harmless, reason } in &self.0 {
            write!(f, "{name:<40} {}", class.replace('_', " "))?;
            match reason {
                None => writeln!(f, " for {}", roles.join(", "))?,
                Some(reason) if harmless.is_empty() => writeln!(f, ": {reason}")?,
                Some(reason) => writeln!(f, " unless {}: {reason}", harmless.join(" or "))?,
            }
        }
        Ok(())
    }
}
