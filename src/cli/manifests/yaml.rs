//! One YAML document as JSON, with the types that kubectl gives it. kubectl's YAML is older than
//! the parser's: `0120` is 80, `on` is true, and of two equal keys the last wins, merged or not.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Number, Value};
use serde_saphyr::granit_parser::{
    Event, Marker, Options, Parser, ScalarStyle, ScanError, StrInput, Tag,
};

use super::{MAX_DEPTH, MAX_MIB, MAX_VALUES, dialect};

/// What a value counts for beside its text, in bytes.
const VALUE_SIZE: usize = 8;

pub struct Parsed {
    pub value: Value,
    /// More text follows, which kubectl does not read.
    pub has_rest: bool,
}

/// `line` is the file's line that `text` starts on. `spare` is how many bytes aliases may copy.
pub fn parse(text: &str, line: usize, spare: &mut usize) -> anyhow::Result<Parsed> {
    let mut text = Cow::from(text);
    loop {
        let (at, error) = match attempt(&text, spare) {
            Ok(parsed) => return Ok(parsed),
            Err(fault) => fault,
        };
        let fault = error.downcast_ref::<ScanError>();
        // Reading it again counts as a copy, which bounds the attempts.
        let again = spare.checked_sub(text.len());
        let Some((respelt, left)) = fault.and_then(|it| dialect::respell(&text, it)).zip(again)
        else {
            let why = fault.map_or_else(|| format!("{error:#}"), ScanError::info);
            bail!(
                "line {}, column {}: {why}",
                line + at.line() - 1,
                at.col() + 1
            );
        };
        (text, *spare) = (respelt.into(), left);
    }
}

pub fn options() -> Options {
    let mut options = Options::default();
    options.emit_comments = false;
    options
}

fn attempt(text: &str, spare: &mut usize) -> Result<Parsed, (Marker, anyhow::Error)> {
    let mut reader = Reader {
        events: Parser::new_from_str_with_options(text, options()),
        at: Marker::new(0, 1, 0),
        anchors: BTreeMap::new(),
        values: 0,
        spare,
    };
    reader.document().map_err(|error| (reader.at, error))
}

#[derive(Clone)]
struct Node {
    value: Value,
    size: usize,
    height: usize,
}

impl Node {
    fn of(value: Value) -> Self {
        Self {
            size: VALUE_SIZE + value.as_str().map_or(0, str::len),
            height: 0,
            value,
        }
    }

    /// Counts a child in, and gives its value.
    fn absorb(&mut self, child: Self) -> Value {
        self.size += child.size;
        self.height = self.height.max(child.height + 1);
        child.value
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    at: Marker,
    anchors: BTreeMap<usize, Node>,
    values: usize,
    spare: &'a mut usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> anyhow::Result<Event<'a>> {
        match self.events.next().context("it ends too early")? {
            Ok((event, span)) => {
                self.at = span.start;
                Ok(event)
            }
            Err(error) => {
                self.at = *error.marker();
                Err(error.into())
            }
        }
    }

    fn document(&mut self) -> anyhow::Result<Parsed> {
        let value = loop {
            match self.next()? {
                Event::StreamEnd => break Value::Null,
                event if event.is_node() => break self.node(event, 0)?.value,
                _ => {}
            }
        };
        let is_end = |event: &Event| matches!(event, Event::DocumentEnd | Event::StreamEnd);
        let has_rest = !(self.events).all(|event| event.is_ok_and(|(event, _)| is_end(&event)));
        Ok(Parsed { value, has_rest })
    }

    fn node(&mut self, event: Event, depth: usize) -> anyhow::Result<Node> {
        self.values += 1;
        ensure!(
            self.values <= MAX_VALUES,
            "it has more values than the limit of {MAX_VALUES}"
        );
        let copied = event.alias_id().and_then(|id| self.anchors.get(&id));
        ensure!(
            depth + copied.map_or(0, |node| node.height) <= MAX_DEPTH,
            "it is nested deeper than the limit of {MAX_DEPTH}"
        );
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar(text, style, _, tag) => Node::of(scalar(&text, style, tag.as_deref())?),
            Event::SequenceStart(..) => self.sequence(depth + 1)?,
            Event::MappingStart(..) => self.mapping(depth + 1)?,
            _ => copy(
                copied.context("an alias is inside its own anchor")?,
                self.spare,
            )?,
        };
        if let Some(id) = anchor {
            self.anchors.insert(id, copy(&node, self.spare)?);
        }
        Ok(node)
    }

    fn sequence(&mut self, depth: usize) -> anyhow::Result<Node> {
        let (mut node, mut items) = (Node::of(Value::Null), Vec::new());
        loop {
            match self.next()? {
                Event::SequenceEnd => break,
                event => items.push(node.absorb(self.node(event, depth)?)),
            }
        }
        node.value = items.into();
        Ok(node)
    }

    fn mapping(&mut self, depth: usize) -> anyhow::Result<Node> {
        let (mut node, mut fields) = (Node::of(Value::Null), Map::new());
        loop {
            let event = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            let merges = event.scalar() == Some(("<<", ScalarStyle::Plain));
            let key = match node.absorb(self.node(event, depth)?) {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => bail!("a key is empty, a list or a map: is this a template?"),
            };
            let event = self.next()?;
            match node.absorb(self.node(event, depth)?) {
                Value::Array(maps) if merges => {
                    (maps.into_iter().rev()).try_for_each(|map| merge(&mut fields, map))?;
                }
                map if merges => merge(&mut fields, map)?,
                value => drop(fields.insert(key, value)),
            }
        }
        node.value = fields.into();
        Ok(node)
    }
}

fn copy(node: &Node, spare: &mut usize) -> anyhow::Result<Node> {
    *spare = (spare.checked_sub(node.size))
        .with_context(|| format!("aliases copy more than the limit of {MAX_MIB} MiB"))?;
    Ok(node.clone())
}

fn merge(fields: &mut Map<String, Value>, map: Value) -> anyhow::Result<()> {
    let Value::Object(map) = map else {
        bail!("<< needs a map, or a list of maps");
    };
    fields.extend(map);
    Ok(())
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> anyhow::Result<Value> {
    match tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
        None if style == ScalarStyle::Plain => plain(text),
        Some(Some(tag)) if matches!(&*tag, "null" | "bool" | "int" | "float") => plain(text),
        Some(Some(tag)) if tag == "binary" => {
            let bytes = BASE64_STANDARD.decode(text.replace('\n', ""))?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        _ => Ok(text.into()),
    }
}

fn plain(text: &str) -> anyhow::Result<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    ensure!(
        !matches!(unsigned, ".inf" | ".Inf" | ".INF") && !matches!(text, ".nan" | ".NaN" | ".NAN"),
        "{text} needs quotes"
    );
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) = (prefixes.into_iter())
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (u64::from_str_radix(digits, radix).ok())
        .filter(|_| !digits.starts_with('+'))
        .and_then(|whole| Number::from_i128(sign * i128::from(whole)))
        .or_else(|| Number::from_f64(text.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::manifests::MAX_BYTES;

    fn read(text: &str) -> anyhow::Result<Value> {
        Ok(parse(text, 1, &mut { MAX_BYTES })?.value)
    }

    #[test]
    fn a_scalar_has_the_type_that_kubectl_gives_it() {
        for text in [
            "80",
            "+80",
            "0120",
            "0o120",
            "0X50",
            "0b1010000",
            "8_0",
            "!!int '80'",
        ] {
            assert_eq!(read(text).unwrap(), json!(80), "{text}");
        }
        for text in [
            "yEs", "tRUE", "inf", "-inf", "1e999", "1:30", "1.2.3", "0x", "_1", "0+1",
        ] {
            assert_eq!(read(text).unwrap(), json!(text));
        }
        assert_eq!(
            read("[y, Off, ~, 080, -.5, '1', !own 1, !!binary aGk=]").unwrap(),
            json!([true, false, null, 80.0, -0.5, "1", "1", "hi"])
        );
    }

    #[test]
    fn the_last_key_wins_and_of_merged_maps_the_first() {
        assert_eq!(
            read("{a: 1, a: 2, b: 1, <<: [{b: 2, c: 2}, {b: 3}], c: 4, on: 5, 0x10: 6}").unwrap(),
            json!({"a": 2, "b": 2, "c": 4, "true": 5, "16": 6})
        );
    }

    #[test]
    fn what_only_kubectl_lets_pass_is_read_and_other_faults_stay_faults() {
        let text = "é: \"it\\'s \\\\'\"#one\nb:\n  c: [\n\t1,\n\t2\n]#two\nd: |#three\n  \\'\n";
        assert_eq!(
            read(text).unwrap(),
            json!({"é": "it's \\'", "b": {"c": [1, 2]}, "d": "\\'\n"})
        );
        for text in ["a:\n  b: 1\n\tc: 2", "a:\n  b:\n\t- 2", r#"a: "\' \q""#] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn aliases_get_round_no_limit() {
        let chain = |length: usize, item: &dyn Fn(usize) -> String| {
            let link = |at: usize| format!("- &a{} [{}]\n", at + 1, item(at));
            format!("- &a0 x\n{}", (0..length).map(link).collect::<String>())
        };
        for (text, limit) in [
            (chain(30, &|at| format!("*a{at}, *a{at}")), "aliases copy"),
            (chain(200, &|at| format!("*a{at}")), "nested deeper"),
            ("&a [*a]".into(), "its own anchor"),
        ] {
            let error = parse(&text, 1, &mut 1_000_000).err().unwrap().to_string();
            assert!(error.contains(limit), "{error}");
        }
    }
}
