//! The settings of Intel's quote provider library, which aesmd loads.

use std::fs;

pub const SETTINGS: &str = "/etc/sgx_default_qcnl.conf";

pub struct Settings(String);

impl Settings {
    /// A host without the file has none.
    pub fn read() -> Self {
        Self(String::from_utf8_lossy(&fs::read(SETTINGS).unwrap_or_default()).into())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        setting(&self.0, name)
    }

    /// Otherwise an administrator fills the cache, which is then the only copy.
    pub fn asks_a_pccs(&self) -> bool {
        !self.get("local_cache_only").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// A value of the file in either of its forms: JSON with comments, or the older `NAME=VALUE`.
fn setting<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let is_comment = |part: &str| part.starts_with("//") || part.starts_with('#');
    text.lines().find_map(|line| {
        let parts = line.split([',', '{', '}']).map(str::trim).take_while(|it| !is_comment(it));
        let mut pairs = parts.filter_map(|part| part.split_once([':', '=']));
        let (_, value) = pairs.find(|(key, _)| {
            key.trim_matches(['"', ' ', '\t', '\u{feff}']).eq_ignore_ascii_case(name)
        })?;
        value.trim().trim_start_matches('"').split(['"', ' ']).next().filter(|it| !it.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::setting;

    #[test]
    fn both_forms_of_the_settings_are_read() {
        for text in [
            "{\n // \"pccs_url\": \"https://old/\"\n \"pccs_url\": \"https://pccs:8081/\" // ours\n \
             ,\"use_secure_cert\": false\n}",
            "{\"use_secure_cert\":false,\"pccs_url\":\"https://pccs:8081/\"}",
            "#PCCS_URL=https://old/\r\nPCCS_URL=https://pccs:8081/\r\nUSE_SECURE_CERT=false\r\n",
        ] {
            assert_eq!(setting(text, "pccs_url"), Some("https://pccs:8081/"), "{text}");
            assert_eq!(setting(text, "use_secure_cert"), Some("false"), "{text}");
        }
    }

    #[test]
    fn a_setting_in_a_comment_is_none() {
        assert_eq!(setting("{\n  //,\"pccs_url\": \"https://old/\"\n}", "pccs_url"), None);
    }
}
