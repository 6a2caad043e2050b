//! Services and L4Balancers out of files, folders and standard input.

mod admission;
mod documents;
mod objects;
mod yaml;

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde_json::Value;

use self::documents::Document;
use crate::api::objects::{Key, Kind};

const MAX_MIB: usize = 16;
const MAX_BYTES: usize = MAX_MIB << 20;
/// The most values in one document.
const MAX_VALUES: usize = 1 << 21;
const MAX_DEPTH: usize = 128;
/// How many times its own size a document may have once its aliases are expanded.
const MAX_ALIAS_GROWTH: usize = 100;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Manifest {
    pub source: String,
    pub kind: Kind,
    /// A map, without nulls.
    pub object: Value,
}

#[derive(Default)]
pub struct Manifests {
    pub ours: Vec<Manifest>,
    /// How many objects were of other kinds.
    pub others: usize,
    /// One line for each file that could not be read.
    pub failures: Vec<String>,
    /// Text that may hold an object of ours, and that kubectl would drop.
    pub warnings: Vec<String>,
    /// Things that were skipped, such as an unreadable object of another kind. They do not affect
    /// the exit status.
    pub notes: Vec<String>,
}

impl Manifests {
    /// Finding no object at all is a failure, since the program that should have printed the
    /// manifests has probably failed.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut found = Self::default();
        for path in paths {
            // kubectl takes `-f a.yaml,b.yaml`.
            match path.to_str().filter(|_| !path.exists()) {
                Some(list) => list.split(',').for_each(|it| found.add_path(it.as_ref())),
                None => found.add_path(path),
            }
        }
        if found.ours.is_empty() && found.others == 0 && found.failures.is_empty() {
            let empty =
                |path: &PathBuf| format!("{}: it contains no Kubernetes object", source(path));
            found.failures.extend(paths.iter().map(empty));
        }
        found
    }

    fn add_path(&mut self, path: &Path) {
        let added = if path == "-" {
            self.add_stream(path, io::stdin())
        } else if path.is_dir() {
            self.add_folder(path)
        } else {
            (fs::File::open(path).context("cannot open it"))
                .and_then(|file| self.add_stream(path, file))
        };
        if let Err(error) = added {
            self.failures.push(format!("{}: {error:#}", source(path)));
        }
    }

    /// Links to folders are not followed, since they can form a loop.
    fn add_folder(&mut self, folder: &Path) -> anyhow::Result<()> {
        let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let extension = path.extension().unwrap_or_default();
            let is_manifest =
                (EXTENSIONS.iter()).any(|known| extension.eq_ignore_ascii_case(known));
            let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if path.file_stem().is_some_and(|stem| stem == "kustomization") {
                let folder = folder.display();
                self.notes.push(format!(
                    "{folder}: its kustomization is not applied: pipe `kubectl kustomize {folder}` in instead"
                ));
            }
            if !hidden && (entry.file_type()?.is_dir() || is_manifest && path.is_file()) {
                self.add_path(&path);
            }
        }
        Ok(())
    }

    fn add_stream(&mut self, path: &Path, stream: impl Read) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        stream.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() <= MAX_BYTES,
            "it is larger than the limit of {MAX_MIB} MiB"
        );
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let source = source(path);
        (documents::split(&text).iter())
            .try_for_each(|document| self.add_document(&source, document))
    }

    fn add_document(&mut self, source: &str, document: &Document) -> anyhow::Result<()> {
        let line = document.line;
        let is_other = |header: Value| objects::kind_of(&header).is_none();
        if let Some(line) = document.oddly_indented_line()
            && !document.header().is_some_and(is_other)
        {
            self.notes.push(format!(
                "{source}: line {line} is indented with a no-break space, which YAML reads as text: use plain spaces"
            ));
        }
        let parsed = match document.parse() {
            Err(error) if document.header().is_some_and(is_other) => {
                self.others += 1;
                (self.notes).push(format!("{source}: {error:#} (in another kind, so skipped)"));
                return Ok(());
            }
            parsed => parsed?,
        };
        ensure!(
            !parsed.value.is_string(),
            "line {line}: it holds plain text, not an object"
        );
        let mut words = document.text.split(|c: char| !c.is_alphanumeric());
        if (parsed.has_rest || document.has_several_kinds())
            && words.any(|word| matches!(word, "Service" | "L4Balancer"))
        {
            self.warnings.push(format!(
                "{source}: kubectl reads only part of the document from line {line}: is a --- missing, or the indentation off?"
            ));
        }
        self.add_object(source, parsed.value);
        Ok(())
    }

    fn add_object(&mut self, source: &str, mut object: Value) {
        if let Some(items) = objects::take_items(&mut object) {
            for item in items {
                self.add_object(source, item);
            }
        } else if let Some(kind) = objects::kind_of(&object) {
            objects::normalise(kind, &mut object);
            self.ours.push(Manifest {
                source: source.into(),
                kind,
                object,
            });
        } else if object["kind"].as_str().is_some_and(|kind| !kind.is_empty()) {
            self.others += 1;
        }
    }
}

fn source(path: &Path) -> String {
    if path == "-" {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

impl Manifest {
    /// The namespace is empty if the manifest leaves it to whoever applies it.
    pub fn key(&self) -> Key {
        let text = |field: &str| self.object["metadata"][field].as_str().unwrap_or_default();
        Key::new(text("namespace"), text("name"))
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}", self.source, self.kind, self.key())
    }
}
