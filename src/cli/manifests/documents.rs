//! Splits a file into documents as kubectl does: at each `---`, and after each JSON object. Each is
//! parsed alone, so an error in an object of another kind does not hide ours.

use anyhow::{Context, ensure};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Deserializer, Value, json};

use super::{
    MAX_VALUES,
    yaml::{self, Parsed},
};

pub struct Document<'a> {
    /// The file's line that it starts on.
    pub line: usize,
    pub text: &'a str,
    is_json: bool,
}

pub fn split(file: &str) -> Vec<Document<'_>> {
    let (mut documents, mut line) = (Vec::new(), 1);
    let mut add = |text, is_json| {
        let document = Document {
            line,
            text,
            is_json,
        };
        line += text.matches('\n').count();
        documents.extend(Some(document).filter(|it| !it.is_blank()));
    };
    for mut rest in parts(file) {
        while let Some((object, after)) = leading_json(rest) {
            add(object, true);
            rest = after;
        }
        add(rest, false);
    }
    documents
}

/// What lies between the separators.
fn parts(file: &str) -> impl Iterator<Item = &str> {
    let is_separator = |at: &usize| {
        let next = file[at + 3..].chars().next();
        (*at == 0 || file[..*at].ends_with('\n'))
            && next.is_none_or(|next| next.is_ascii_whitespace() || next == '#')
    };
    let dashes = file.match_indices("---").map(|(at, _)| at);
    let mut start = 0;
    (dashes.filter(is_separator).chain([file.len()]))
        .map(move |end| &file[std::mem::replace(&mut start, end + 3)..end])
}

fn leading_json(text: &str) -> Option<(&str, &str)> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut objects = Deserializer::from_str(text).into_iter::<IgnoredAny>();
    objects.next()?.ok()?;
    text.split_at_checked(objects.byte_offset())
}

impl Document<'_> {
    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.split(['\n', '\r'])
    }

    fn is_blank(&self) -> bool {
        (self.lines().map(str::trim)).all(|line| line.is_empty() || line.starts_with(['#', '%']))
    }

    pub fn parse(&self) -> anyhow::Result<Parsed> {
        if !self.is_json {
            return yaml::parse(self.text, self.line);
        }
        let place = || format!("the object from line {}", self.line);
        ensure!(
            self.text.matches(['{', '[', ',']).count() <= MAX_VALUES,
            "{} has more values than the limit of {MAX_VALUES}",
            place()
        );
        Ok(Parsed {
            value: serde_json::from_str(self.text).with_context(place)?,
            has_rest: false,
        })
    }

    /// Detects a missing `---`: two objects then parse as one, with the fields of the last.
    pub fn has_several_kinds(&self) -> bool {
        (self.lines().filter(|line| line.starts_with("kind:"))).count() > 1
    }

    /// This document's first line that is indented with a no-break space, as a line number in the
    /// file. Text copied from a web page often has them.
    pub fn oddly_indented_line(&self) -> Option<usize> {
        let is_odd = |line: &str| line.trim_start_matches(' ').starts_with('\u{a0}');
        (self.text.lines().position(is_odd)).map(|index| self.line + index)
    }

    /// The `apiVersion` and `kind` of a single object, whatever is wrong with the rest of it.
    pub fn header(&self) -> Option<Value> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            api_version: String,
            kind: String,
            items: Option<IgnoredAny>,
        }
        let header: Header = if self.is_json {
            serde_json::from_str(self.text).ok()?
        } else {
            let keys = ["apiVersion:", "kind:", "items:"];
            let lines = self.lines();
            let lines = lines.filter(|line| keys.iter().any(|key| line.starts_with(key)));
            let [a, b] = lines.collect::<Vec<_>>().try_into().ok()?;
            let parsed = yaml::parse(&format!("{a}\n{b}"), self.line).ok()?;
            Header::deserialize(parsed.value).ok()?
        };
        (header.items.is_none())
            .then(|| json!({"apiVersion": header.api_version, "kind": header.kind}))
    }
}
