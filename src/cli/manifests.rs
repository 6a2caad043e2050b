//! Services and L4Balancers out of files, folders and standard input.

mod admission;

use std::{
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::api::objects::{Key, Kind};

const MAX_MIB: usize = 16;
const MAX_BYTES: usize = MAX_MIB << 20;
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
}

impl Manifests {
    /// Finding nothing is a failure: whatever was to print the manifests has probably failed.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut found = Self::default();
        paths.iter().for_each(|path| found.add_path(path));
        if found.ours.is_empty() && found.others == 0 && found.failures.is_empty() {
            let empty = |path: &PathBuf| format!("{}: no Kubernetes object is in it", source(path));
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
        // The size limit bounds these too. The limits on depth and aliases stay.
        let options = serde_saphyr::options! {
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_documents: MAX_BYTES,
                max_nodes: MAX_BYTES / 8,
                max_events: MAX_BYTES / 4,
                max_depth: 128,
            },
        };
        for document in serde_saphyr::read_with_options(&mut bytes.as_slice(), options) {
            let document: Value = document?;
            ensure!(!document.is_string(), "it holds plain text, not an object");
            self.add_document(&source(path), document);
        }
        Ok(())
    }

    fn add_document(&mut self, source: &str, mut document: Value) {
        let text = |field: &str| document[field].as_str().unwrap_or_default().to_lowercase();
        let (version, kind) = (text("apiVersion"), text("kind"));
        // A slip in either field is claimed too, and then reported.
        let ours = if kind == "l4balancer" || version.starts_with("mooring.dev") {
            Some(Kind::L4Balancer)
        } else {
            let has_ports = version.trim() == "v1" && document["spec"]["ports"].is_array();
            (has_ports || kind.trim() == "service" && !version.contains('.'))
                .then_some(Kind::Service)
        };
        let items = match &mut document {
            Value::Object(list) if kind.ends_with("list") => list.get_mut("items"),
            other => Some(other),
        };
        if let Some(Value::Array(items)) = items {
            for item in std::mem::take(items) {
                self.add_document(source, item);
            }
        } else if let Some(kind) = ours {
            drop_nulls(&mut document);
            self.ours.push(Manifest {
                source: source.into(),
                kind,
                object: document,
            });
        } else if !kind.is_empty() {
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

/// Templates leave keys with no value behind, and the API server ignores them.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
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
