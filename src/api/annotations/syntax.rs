//! Checks of annotation values in CEL, for the admission policy.
//!
//! The parsers in `values` are the authority. An expression here may accept a value that the parser
//! refuses, but must never reject one that it accepts. Only the CEL of Kubernetes 1.30 is used.

use crate::api::spec::MAX_SOURCE_RANGES;

/// The result of an expression for a value that the parser is sure to refuse.
pub const BAD: &str = "''";
/// The result for a value that may be valid, but cannot be normalised for comparison.
pub const UNSURE: &str = "'?'";

/// The characters of `char::is_whitespace`, for use in a character class.
const SPACE: &str = r"\s\v\x{85}\p{Z}";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?";
const LABEL_VALUE: &str = "[a-z0-9]([-_.a-z0-9]{0,61}[a-z0-9])?";

#[derive(Clone, Copy)]
pub enum Syntax {
    Addresses,
    Algorithm,
    Boolean,
    CloudName,
    Hostname,
    Identifier,
    /// A whole number from 1 to this maximum.
    Number(u32),
    /// A regular expression for the value in lower case.
    Pattern(&'static str),
    Ports,
    Seconds,
    Selector,
    SourceRanges,
    /// One of these, in any letter case.
    Word(&'static [&'static str]),
}

impl Syntax {
    /// A CEL expression that reads `it.text` and `it.lower`, both trimmed and not empty. It gives
    /// `BAD`, `UNSURE`, or the normalised value.
    pub fn expression(self) -> String {
        let only_if = |test: String, value: &str| format!("{test} ? {value} : {BAD}");
        let lower_matches = |pattern: &str| format!("it.lower.matches(r'{pattern}')");
        let ipv4 = format!(r"({OCTET}\.){{3}}{OCTET}");
        match self {
            Self::Addresses => {
                let v6 = "[0-9a-f:]*::[0-9a-f:.]*|([0-9a-f]+:){6}[0-9a-f:.]+";
                let test = format!("item.matches(r'^({ipv4}|{v6})$')");
                only_if(is_list(&test, Some(2)), UNSURE)
            }
            Self::Algorithm => {
                let word = "it.lower.findAll('[^-_. ]+').join()";
                let known = "^(roundrobin|(random)?leastconn(ections)?|source(hash)?)$";
                let short = format!("{word}.replace('ections', '').replace('hash', '')");
                only_if(format!("{word}.matches('{known}')"), &short)
            }
            Self::Boolean => format!(
                "it.lower in ['true', 'yes', 'on', '1'] ? 'true' : \
                it.lower in ['false', 'no', 'off', '0'] ? 'false' : {BAD}"
            ),
            Self::CloudName => only_if(r"it.text.matches(r'^\P{Cc}{1,255}$')".into(), "it.text"),
            Self::Hostname => {
                let name = "it.lower.find('^.*[^.]')";
                let labels = lower_matches(&format!(r"^{DNS_LABEL}(\.{DNS_LABEL})*\.*$"));
                let test = format!("{labels} && size({name}) <= 253");
                only_if(format!("{test} && !{name}.matches(r'^{ipv4}$')"), name)
            }
            Self::Identifier => only_if(lower_matches("^[-_a-z0-9][-_.a-z0-9]{0,62}$"), "it.lower"),
            Self::Number(max) => only_if(is_number("it.text", max), "string(int(it.text))"),
            Self::Pattern(pattern) => only_if(lower_matches(pattern), UNSURE),
            Self::Ports => {
                let port = is_number("item.split('/')[0]", u16::MAX.into());
                let test = format!("item.matches('^[^/]+(/(tcp|udp|sctp))?$') && {port}");
                only_if(is_list(&test, None), UNSURE)
            }
            Self::Seconds => seconds(),
            Self::Selector => only_if(is_selector(), UNSURE),
            Self::SourceRanges => {
                let v4 = format!("{ipv4}(/0*(3[0-2]|[12]?[0-9]))?");
                let v6 = "[0-9a-f]*:[0-9a-f:.]+(/0*(12[0-8]|1[01][0-9]|[0-9]{1,2}))?";
                let test = format!("item.matches(r'^({v4}|{v6})$')");
                only_if(is_list(&test, Some(MAX_SOURCE_RANGES)), UNSURE)
            }
            Self::Word(words) => {
                let words = list(words.iter().map(|word| word.to_ascii_lowercase()));
                only_if(format!("it.lower in {words}"), "it.lower")
            }
        }
    }
}

/// A CEL string literal. JSON's syntax for strings is valid in CEL.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn list(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let texts: Vec<_> = texts.into_iter().map(|it| literal(it.as_ref())).collect();
    format!("[{}]", texts.join(", "))
}

fn is_number(text: &str, max: u32) -> String {
    format!("{text}.matches('^[+]?0*[1-9][0-9]{{0,9}}$') && int({text}) <= {max}")
}

fn is_list(test: &str, most: Option<usize>) -> String {
    let limit = most.map_or_else(String::new, |most| format!(" && size(items) <= {most}"));
    format!(
        "[it.lower.findAll(r'[^,{SPACE}]+')].all(items, \
        size(items) > 0{limit} && items.all(item, {test}))"
    )
}

/// CEL can evaluate `90`, `1m30s` and `1.5m`. Other spellings are only matched against a pattern.
fn seconds() -> String {
    let plain = r"^(0*[0-9]{1,9}s?|([0-9]{1,5}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?|[0-9]{1,5}(\.[0-9]{1,3})?(h|m|s|ms))$";
    let span = "duration(it.lower.matches('[0-9]$') ? it.lower + 's' : it.lower)";
    let whole = "span == duration(string(span.getSeconds()) + 's')";
    let fits = format!("span >= duration('1s') && span <= duration('24h') && {whole}");
    let unit = "(h|hrs?|hours?|m|mins?|minutes?|[muµn]?(s|secs?)|(milli|micro|nano)(s|seconds?)?|seconds?)";
    let part = format!("[0-9][0-9.,]*[{SPACE}]*{unit}|0+[{SPACE}]*[a-z]+|[0-9]+:[0-9:.,]+");
    let other = format!("^(0+[0-9]{{1,5}}|[+]?(p[0a-z]*t[0-9.,hms]+|(({part})[,{SPACE}]*)+))$");
    format!(
        "it.lower.matches(r'{plain}') \
        ? [{span}].map(span, {fits} ? string(span.getSeconds()) : {BAD})[0] \
        : it.lower.matches(r'{other}') ? {UNSURE} : {BAD}"
    )
}

fn is_selector() -> String {
    let key = format!(r"({DNS_LABEL}(\.{DNS_LABEL})*/)?{LABEL_VALUE}");
    let value = format!(" *({LABEL_VALUE})? *");
    let test = format!(r" +(not)?in *\({value}(,{value})*\)| *(!=|==?){value}");
    format!(
        "(it.lower.findAll(r'[^{SPACE}]+').join(' ') + ',')\
        .matches(r'^[, ]*((! *{key}|{key}({test})?) *,[, ]*)+$')"
    )
}
