//! Reads a torrc with everything that it includes, and remembers where each entry stands.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};
use tunic_common::files;
use tunic_torrc::Entry;

use crate::{encoding, tor};

/// tor's own limit.
const MAX_DEPTH: usize = 31;
/// These two count all files together, a file once for each time that it is included.
const MAX_BYTES: usize = 1 << 20;
const MAX_FILES: usize = 1000;

/// A torrc whose includes are replaced by their content.
#[derive(Clone, Default)]
pub struct Torrc {
    /// The outermost file.
    pub path: PathBuf,
    /// In tor's order. Each one's line counts within its own file.
    pub entries: Vec<Entry>,
    /// The file of each entry.
    pub files: Vec<PathBuf>,
    /// Every line of every file, comments included, in the same order.
    pub lines: Vec<Line>,
}

/// One line, with its ending.
#[derive(Clone)]
pub struct Line {
    pub text: Vec<u8>,
    /// The index of the entry that it is part of.
    pub entry: Option<usize>,
}

impl Torrc {
    pub fn read(tor: &Path, path: &Path) -> Result<Self> {
        let torrc = Self { path: path.into(), ..Self::default() };
        let mut reader = Reader { tor, torrc, open: Vec::new(), bytes: 0, files: 0 };
        reader.read(path)?;
        Ok(reader.torrc)
    }

    /// Where an option's path points on the host: a relative one starts at the outermost file.
    pub fn resolve(&self, path: &str) -> PathBuf {
        folder_of(&self.path).join(path)
    }

    /// The same entries, less those for whose index `unwanted` holds.
    pub fn without(&self, unwanted: impl Fn(usize) -> bool) -> Self {
        let all = self.entries.iter().cloned().zip(self.files.iter().cloned()).enumerate();
        let (entries, files) = all.filter(|(at, _)| !unwanted(*at)).map(|(_, pair)| pair).unzip();
        Self { path: self.path.clone(), entries, files, lines: Vec::new() }
    }
}

struct Reader<'a> {
    tor: &'a Path,
    torrc: Torrc,
    /// The chain of files that include the current one.
    open: Vec<PathBuf>,
    bytes: usize,
    files: usize,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let name = path.display();
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        ensure!(!self.open.contains(&identity), "{name} includes itself; remove that line");
        ensure!(self.open.len() < MAX_DEPTH, "includes nest more than {MAX_DEPTH} files deep");
        let bytes = files::read("torrc", path, MAX_BYTES)?;
        self.bytes += bytes.len();
        self.files += 1;
        ensure!(
            self.bytes <= MAX_BYTES && self.files <= MAX_FILES,
            "{name} takes the torrc beyond {MAX_BYTES} bytes or {MAX_FILES} files; include less"
        );
        let text = encoding::normalise(&bytes).with_context(|| format!("cannot read {name}"))?;

        self.open.push(identity);
        let mut lines = (1..).zip(text.split_inclusive(|&byte| byte == b'\n')).peekable();
        for entry in tor::entries(self.tor, &text)? {
            let follow = entry.is_include() && entry.error.is_none();
            while let Some((number, text)) = lines.next_if(|line| line.0 <= entry.last_line) {
                match number {
                    _ if number < entry.line => self.keep(text, None),
                    _ if follow => self.keep(&[b"# ", text].concat(), None),
                    _ => self.keep(text, Some(self.torrc.entries.len())),
                }
            }
            if follow {
                self.include(path, entry.given())
                    .with_context(|| format!("{name}:{}: cannot follow %include", entry.line))?;
            } else {
                self.torrc.entries.push(entry);
                self.torrc.files.push(path.into());
            }
        }
        lines.for_each(|(_, text)| self.keep(text, None));
        self.open.pop();
        Ok(())
    }

    fn include(&mut self, from: &Path, pattern: &str) -> Result<()> {
        ensure!(!pattern.is_empty(), "it names no file");
        for path in expand(folder_of(from), pattern)? {
            for file in files_in(&path)? {
                self.read(&file)?;
                // The blank line ends a continuation that the file leaves open.
                self.keep(b"\n", None);
                self.keep(format!("# End of {file:?}\n").as_bytes(), None);
            }
        }
        Ok(())
    }

    fn keep(&mut self, text: &[u8], entry: Option<usize>) {
        self.torrc.lines.push(Line { text: text.into(), entry });
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// The paths that a pattern names, as glob(3) finds them and tor sorts them. tor takes it for a
/// pattern only if it has a `*` or a `?`.
fn expand(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    if !pattern.replace(r"\*", "").replace(r"\?", "").contains(['*', '?']) {
        return Ok(vec![folder.join(pattern)]);
    }
    let mut pattern = pattern.replace(r"\*", "[*]").replace(r"\?", "[?]");
    // To glob(3), `**` is no more than `*`.
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    let folder = Pattern::escape(&folder.to_string_lossy());
    let full = Path::new(&folder).join(pattern);
    let parts: Vec<_> = full.iter().rev().collect();
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let shows_no_hidden = |path: &PathBuf| {
        path.iter().rev().zip(&parts).all(|(name, part)| {
            let name = name.to_string_lossy();
            let part = Pattern::new(&part.to_string_lossy());
            !name.starts_with('.') || part.is_ok_and(|part| part.matches_with(&name, options))
        })
    };
    let mut paths = glob::glob(&full.to_string_lossy())?.collect::<Result<Vec<_>, _>>()?;
    paths.retain(shows_no_hidden);
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

/// A file itself, or a folder's files by name, without hidden ones and subfolders.
fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = || format!("cannot read {}", path.display());
    let kind = fs::metadata(path).with_context(unreadable)?;
    if kind.is_file() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for child in fs::read_dir(path).with_context(unreadable)? {
        let child = child.with_context(unreadable)?;
        if !child.file_name().as_encoded_bytes().starts_with(b".") && child.path().is_file() {
            files.push(child.path());
        }
    }
    files.sort();
    Ok(files)
}
