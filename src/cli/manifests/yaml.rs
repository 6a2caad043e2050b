//! One YAML document as JSON, with the parser's options set to match kubectl.

use anyhow::anyhow;
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, MessageFormatter, NonFiniteFloatPolicy, UserMessageFormatter,
};

use super::{MAX_ALIAS_GROWTH, MAX_DEPTH, MAX_VALUES};

pub struct Parsed {
    pub value: Value,
    /// More text follows, which kubectl does not read.
    pub has_rest: bool,
}

/// `line` is the file's line that `text` starts on.
pub fn parse(text: &str, line: usize) -> anyhow::Result<Parsed> {
    let expanded = MAX_ALIAS_GROWTH * text.len();
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        bom_inside_document_as_content: true,
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES.min(expanded),
            max_total_scalar_bytes: expanded,
            max_events: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let (row, column) = (error.location()).map_or((1, 1), |at| (at.line(), at.column()));
        let why = UserMessageFormatter.format_message(&error);
        anyhow!("line {}, column {column}: {why}", line as u64 + row - 1)
    })?;
    Ok(Parsed {
        has_rest: documents.len() > 1,
        value: documents.into_iter().next().unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Value {
        parse(text, 1).unwrap().value
    }

    #[test]
    fn a_scalar_has_the_type_that_kubectl_gives_it() {
        for text in ["80", "+80", "0120", "0o120", "8_0", "!!int '80'"] {
            assert_eq!(read(text), json!(80), "{text}");
        }
        for text in ["inf", "nan", "1:30", "1.2.3", "0x", "_1", "2020-01-01"] {
            assert_eq!(read(text), json!(text));
        }
        assert_eq!(
            read("[y, Off, ~, 080, -.5, '1', !!binary aGk=]"),
            json!([true, false, null, 80.0, -0.5, "1", "hi"])
        );
        assert!(read("12e3456").is_string());
    }

    #[test]
    fn the_last_key_wins_and_of_merged_maps_the_first() {
        assert_eq!(
            read("{a: 1, a: 2, <<: [{b: 2, c: 2}, {b: 3}], c: 4, 5: 6}"),
            json!({"a": 2, "b": 2, "c": 4, "5": 6})
        );
    }

    #[test]
    fn one_anchor_may_have_many_aliases() {
        let text = format!("- &a {{name: web, port: 80}}\n{}", "- *a\n".repeat(60_000));
        assert_eq!(read(&text)[60_000], json!({"name": "web", "port": 80}));
    }

    #[test]
    fn aliases_get_round_no_limit() {
        let chain = |length: usize, item: &dyn Fn(usize) -> String| {
            let link = |at: usize| format!("- &a{} [{}]\n", at + 1, item(at));
            format!("- &a0 x\n{}", (0..length).map(link).collect::<String>())
        };
        let long = format!("- &a {}\n{}", "x".repeat(9_000), "- *a\n".repeat(900));
        for (text, cause) in [
            (chain(30, &|at| format!("*a{at}, *a{at}")), "too large"),
            (chain(200, &|at| format!("*a{at}")), "too large"),
            (long, "too large"),
            ("&a [*a]".into(), "Recursive"),
        ] {
            // Commands parse on the main thread, which has a larger stack than a test's.
            let thread = std::thread::Builder::new().stack_size(8 << 20);
            let parsing = thread.spawn(move || parse(&text, 1).err()).unwrap();
            let error = parsing.join().unwrap().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
