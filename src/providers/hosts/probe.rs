//! Parses the output of `scripts/probe.pl`.

use std::collections::BTreeSet;

use crate::model::addresses::{Answer, Answers};

/// `outputs` joins the output of all hosts. A reply that any host heard counts, unless it came from
/// another of the hosts.
pub fn parse(outputs: &str) -> Answers {
    let own: BTreeSet<_> = (outputs.lines())
        .filter_map(|it| it.strip_prefix("own "))
        .collect();
    let mut answers = Answers::new();
    for line in outputs.lines() {
        let (address, answer) = match line.split(' ').collect::<Vec<_>>()[..] {
            [_, _, machine] if own.contains(machine) => continue,
            ["silence", address] => (address, Answer::Silence),
            ["remembered", address, machine] => (address, Answer::Remembered(machine.into())),
            ["reply", address, machine] => (address, Answer::Reply(machine.into())),
            _ => continue,
        };
        if let Ok(address) = address.parse() {
            let known = answers.entry(address).or_insert(Answer::Silence);
            *known = answer.max(known.clone());
        }
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_one_host_hears_counts_unless_another_host_gave_it() {
        let answers = parse(
            "own a\nreply 10.0.0.1 b\nsilence 10.0.0.1\nreply 10.0.0.2 x\nremembered 10.0.0.3 y\n\
             own b\nsilence 10.0.0.2\nremembered 10.0.0.2 z\nsilence 10.0.0.3\n",
        );
        let expected = [
            Answer::Silence,
            Answer::Reply("x".into()),
            Answer::Remembered("y".into()),
        ];
        assert_eq!(Vec::from_iter(answers.into_values()), expected);
    }
}
