//! The draft's `[trusted_path]` tables.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, de};
use tunic_attest::policy::{ClockTerms, TimeServer, TrustedPath};

/// Reads the tables. A Roughtime key may be in base64, as servers publish theirs.
pub(super) fn parse<'de, D: Deserializer<'de>>(from: D) -> Result<Option<TrustedPath>, D::Error> {
    let mut terms = toml::Value::deserialize(from)?;
    let servers = terms.get_mut("clock").and_then(|clock| clock.get_mut("roughtime"));
    for server in servers.and_then(toml::Value::as_array_mut).into_iter().flatten() {
        let Some(toml::Value::String(key)) = server.get_mut("key") else { continue };
        let is_key = |bytes: &Vec<u8>| bytes.len() == 32;
        let in_hex = hex::decode(key.trim()).ok().filter(is_key);
        let bytes = in_hex.or_else(|| STANDARD.decode(key.trim()).ok().filter(is_key));
        let fix = "a Roughtime key has 32 bytes, in base64 or hexadecimal";
        *key = hex::encode(bytes.ok_or_else(|| de::Error::custom(fix))?);
    }
    terms.try_into().map(Some).map_err(de::Error::custom)
}

/// Writes the tables, or a pointer to them.
pub(super) fn render(terms: Option<&TrustedPath>) -> String {
    let Some(TrustedPath { firmware, tpm_keys, owners, clock }) = terms else {
        return "\n# For the firmware's clock and keyboard, see docs/trusted-path.md.".into();
    };
    let mut text =
        format!("\n[trusted_path]\nfirmware = {}\ntpm_keys = {}", list(firmware), list(tpm_keys));
    if !owners.is_empty() {
        text += &format!("\nowners = {}", list(owners));
    }
    if let Some(clock) = clock {
        let ClockTerms { roles, roughtime, allow_rtc, max_error, max_anchor_age, max_outage } =
            clock;
        let roles: Vec<_> = roles.iter().map(|role| format!("\"{role}\"")).collect();
        text += &format!(
            "\n\n[trusted_path.clock]\nroles = [{}]\nallow_rtc = {allow_rtc}\n\
             max_error = {max_error}\nmax_anchor_age = {max_anchor_age}\nmax_outage = {max_outage}",
            roles.join(", ")
        );
        for TimeServer { address, key } in roughtime {
            let key = STANDARD.encode(key.0);
            text += &format!(
                "\n\n[[trusted_path.clock.roughtime]]\naddress = \"{address}\"\nkey = \"{key}\""
            );
        }
    }
    text
}

fn list(digests: &[impl std::fmt::Display]) -> String {
    let lines: String = digests.iter().map(|digest| format!("  \"{digest}\",\n")).collect();
    format!("[\n{lines}]")
}
