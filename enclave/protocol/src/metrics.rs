//! Writes Prometheus' text format. Each function returns one whole family of samples, or nothing
//! if there is no sample.

use std::fmt::Display;

/// A family of samples, each with its labels. No label's value can end its line.
pub fn family<'a>(
    name: &str,
    help: &str,
    is_counter: bool,
    samples: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, impl Display)>,
) -> String {
    let mut lines = String::new();
    for (labels, value) in samples {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text)));
        lines += &match pairs.collect::<Vec<_>>().join(",") {
            pairs if pairs.is_empty() => format!("{name} {value}\n"),
            pairs => format!("{name}{{{pairs}}} {value}\n"),
        };
    }
    if lines.is_empty() {
        return lines;
    }
    let kind = if is_counter { "counter" } else { "gauge" };
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
}

/// A metric without labels. It is a counter if its name ends in `_total`.
pub fn plain(name: &str, help: &str, value: Option<impl Display>) -> String {
    family(name, help, name.ends_with("_total"), value.map(|value| (Vec::new(), value)))
}

/// As [`plain`], with a sample for each value of one `label`.
pub fn by_label<'a>(
    name: &str,
    help: &str,
    label: &'a str,
    samples: impl IntoIterator<Item = (&'a str, impl Display)>,
) -> String {
    let samples = samples.into_iter().map(|(text, value)| (vec![(label, text)], value));
    family(name, help, name.ends_with("_total"), samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_has_one_head_or_is_left_out() {
        assert_eq!(plain("a", "A", Some(-1)), "# HELP a A\n# TYPE a gauge\na -1\n");
        assert_eq!(plain("a", "A", None::<u8>), "");
        assert_eq!(
            by_label("a_total", "A", "b", [("c", 1), ("d", 2)]),
            "# HELP a_total A\n# TYPE a_total counter\na_total{b=\"c\"} 1\na_total{b=\"d\"} 2\n"
        );
    }

    #[test]
    fn a_label_cannot_end_its_line() {
        let text = by_label("a", "A", "b", [("\\\"} 1\nup 0", 1)]);
        assert_eq!(text.lines().nth(2), Some(r#"a{b="\\\"} 1\nup 0"} 1"#));
    }
}
