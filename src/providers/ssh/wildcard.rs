//! OpenSSH's patterns for names.

/// `*` stands for any text, and `?` for any one character. Case does not count.
pub fn matches(pattern: &str, name: &str) -> bool {
    let name = name.as_bytes();
    // For each length, whether the pattern so far matches that much of the name.
    let mut matched = vec![false; name.len() + 1];
    matched[0] = true;
    for wanted in pattern.bytes() {
        if wanted == b'*' {
            let shortest = matched.iter().position(|it| *it).unwrap_or(matched.len());
            matched[shortest..].fill(true);
        } else {
            for (index, byte) in name.iter().enumerate().rev() {
                let fits = wanted == b'?' || wanted.eq_ignore_ascii_case(byte);
                matched[index + 1] = matched[index] && fits;
            }
            matched[0] = false;
        }
    }
    matched[name.len()]
}
