//! Which addresses must be probed by ARP or NDP before they are assigned, and what the answers
//! mean.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{AddressBook, Applicant, Holder, Use, obstacle::Acquisition};

/// How many extra candidates each round of probes includes, until a free address is found. The
/// first round is small, since switches limit the rate of ARP.
pub const LOOKAHEADS: [usize; 4] = [16, 256, 256, 256];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    Silence,
    /// No reply, but a host's neighbour table has this hardware address for it.
    Remembered(String),
    /// A reply from this hardware address.
    Reply(String),
}

/// By address. One that could not be probed has no entry.
pub type Answers = BTreeMap<IpAddr, Answer>;

#[derive(Clone, Debug, Default)]
pub struct Probes {
    /// The hardware address of each machine that answered a recent probe.
    pub earlier: BTreeMap<IpAddr, String>,
    /// The answers to the probes that were just sent.
    pub answers: Answers,
}

impl Probes {
    /// The hardware address of the machine that uses the address. Earlier answers count unless
    /// `silence_suffices`, since a silent machine may only be rebooting.
    pub(super) fn machine_at(&self, address: IpAddr, silence_suffices: bool) -> Option<&str> {
        match self.answers.get(&address) {
            Some(Answer::Reply(machine)) => Some(machine),
            _ if silence_suffices => None,
            Some(Answer::Remembered(machine)) => Some(machine),
            _ => self.earlier.get(&address).map(String::as_str),
        }
    }
}

impl AddressBook {
    /// Whether the address still needs a probe. One that a host may still serve is not probed,
    /// since that host would answer.
    pub fn is_unprobed(&self, address: IpAddr) -> bool {
        (self.probes.as_ref()).is_some_and(|it| !it.answers.contains_key(&address))
            && !self.may_be_served(address)
    }

    /// For previews: pretends that other machines have released the addresses that the applicant
    /// may wait for.
    pub fn assume_wait_is_over(&mut self, applicant: &Applicant) {
        let request = applicant.request;
        let named = request.chosen.iter().chain(&request.shown).copied();
        for address in named.filter(|it| applicant.may_wait_for(*it)) {
            self.known_to_provider.retain(
                address,
                |it| !matches!(it, Use::Host(host) if *host != address),
            );
            if let Some(probes) = &mut self.probes {
                probes.answers.insert(address, Answer::Silence);
            }
        }
    }

    /// The addresses that these applicants would get, in order, and that have not been probed yet.
    pub fn to_probe(&self, applicants: &[Applicant], lookahead: usize) -> BTreeSet<IpAddr> {
        let (mut book, mut due) = (self.clone(), BTreeSet::new());
        for applicant in applicants {
            let grant = match applicant.held {
                [] => book.for_new(applicant).unwrap_or_default(),
                _ => book.for_missing_families(applicant),
            };
            let unprobed = grant.addresses.iter().filter(|it| self.is_unprobed(**it));
            if unprobed.clone().next().is_some() {
                due.extend(self.next_choices(applicant, lookahead));
            }
            due.extend(unprobed);
            let (id, mark) = (String::new(), None);
            book.hold(&Holder { id, mark }, &grant.addresses);
        }
        due
    }

    fn next_choices(&self, applicant: &Applicant, count: usize) -> Vec<IpAddr> {
        // Also probe the addresses that other Services show or ask for, which may be needed next.
        let named = (self.known_to_cluster.addresses()).filter(|it| {
            self.pools.contains(*it) && !self.holders.contains_key(it) && self.is_unprobed(*it)
        });
        let mut choices: Vec<_> = named.take(count).collect();
        for family in self.lacking_families(applicant) {
            let pools = self.pools_for(applicant, applicant.held, family);
            let is_free = |it: &IpAddr| {
                self.competing_claim(*it, applicant, Acquisition::Assignment)
                    .is_none()
            };
            let pools = pools.unwrap_or_default();
            choices.extend(self.candidates(&pools, family).filter(is_free).take(count));
        }
        choices.retain(|it| self.is_unprobed(*it));
        choices
    }
}
