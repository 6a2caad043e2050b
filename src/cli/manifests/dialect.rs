//! Spellings that YAML forbids and kubectl lets pass, put into the spelling that it allows.

use serde_saphyr::granit_parser::{ErrorKind, Parser, ScanError};

/// The text without this fault, if kubectl would not call it one. No line moves.
pub fn respell(text: &str, fault: &ScanError) -> Option<String> {
    let (before, after) = text.split_at_checked(fault.marker().byte_offset()?)?;
    match fault.kind() {
        ErrorKind::CommentNotSeparated if after.starts_with('#') => {
            Some(format!("{before} {after}"))
        }
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => {
            Some(format!("{before}'-'{}", after.strip_prefix('-')?))
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            let scalar = without_escaped_apostrophes(after.strip_prefix('"')?)?;
            Some(format!("{before}\"{scalar}"))
        }
        ErrorKind::TabInBlockIndentation => {
            let lines = before.trim_end_matches([' ', '\t']);
            let indent = " ".repeat(before.len() - lines.len());
            (before[lines.len()..].contains('\t') && is_in_brackets(lines))
                .then(|| format!("{lines}{indent}{after}"))
        }
        _ => None,
    }
}

/// Up to the closing quote, `\'` becomes `'`.
fn without_escaped_apostrophes(text: &str) -> Option<String> {
    let (mut chars, mut kept) = (text.chars(), String::new());
    loop {
        match chars.next()? {
            '"' => break,
            '\\' => match chars.next()? {
                '\'' => kept.push('\''),
                other => kept.extend(['\\', other]),
            },
            other => kept.push(other),
        }
    }
    Some(format!("{kept}\"{}", chars.as_str())).filter(|kept| kept != text)
}

fn is_in_brackets(text: &str) -> bool {
    let fault =
        Parser::new_from_str_with_options(text, super::yaml::options()).find_map(Result::err);
    fault.is_some_and(|it| matches!(it.kind(), ErrorKind::UnclosedFlowCollection { .. }))
}
