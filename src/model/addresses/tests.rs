//! Which address each object gets, and what it is told if it gets none.

use std::{net::IpAddr, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::{
    api::objects::Key,
    model::{Family, Identity, Mark},
};

fn ip(last: u8) -> IpAddr {
    [10, 0, 0, last].into()
}

fn pool(name: &str, first: u8, last: u8) -> Pool {
    Pool {
        name: name.into(),
        ..Pool::default_with(vec![ip(first)..=ip(last)])
    }
}

fn key(text: &str) -> Key {
    let (namespace, name) = text.split_once('/').unwrap();
    Key::new(namespace, name)
}

fn mark(owner: &str) -> Mark {
    let Key { namespace, name } = key(owner);
    let cluster = "ours".into();
    Mark {
        identity: Identity {
            cluster,
            namespace,
            name,
        },
        retained: false,
        hold: None,
        taker: None,
        former: None,
    }
}

fn anything() -> AddressRequest {
    AddressRequest::default()
}

fn chosen(last: u8) -> AddressRequest {
    AddressRequest {
        chosen: vec![ip(last)],
        ..anything()
    }
}

fn trusted(last: u8) -> AddressRequest {
    AddressRequest {
        is_trusted: true,
        ..chosen(last)
    }
}

fn shown(last: u8) -> AddressRequest {
    AddressRequest {
        shown: vec![ip(last)],
        ..anything()
    }
}

fn adopting(id: &str) -> AddressRequest {
    AddressRequest {
        adopt_id: Some(id.into()),
        ..anything()
    }
}

fn from(pool: &str) -> AddressRequest {
    AddressRequest {
        pool: Some(pool.into()),
        ..anything()
    }
}

#[derive(Clone)]
struct Site {
    book: AddressBook,
    families: Vec<Family>,
}

impl Site {
    fn new(pools: Vec<Pool>) -> Self {
        let hour = Duration::from_secs(3600);
        Self {
            book: AddressBook::new(Pools(pools), "--pools".into(), hour, Timestamp::UNIX_EPOCH),
            families: vec![Family::V4],
        }
    }

    fn of_size(size: u8) -> Self {
        Self::new(vec![pool(DEFAULT_POOL, 1, size)])
    }

    /// Gives the ID, the addresses and the warnings, or the refusal. A new ID is the object's name.
    fn create(&mut self, owner: &str, request: AddressRequest) -> String {
        let mark = mark(owner);
        let grant = match self.book.for_new(&self.applicant(&mark, &request)) {
            Ok(grant) => grant,
            Err(error) => return error.to_string(),
        };
        let id = grant.revives.clone().unwrap_or(key(owner).name);
        let words = grant
            .warnings
            .iter()
            .map(|it| format!(" {}: {}", it.event.reason(), it.message));
        let outcome = format!("{id} {:?}{}", grant.addresses, words.collect::<String>());
        let mark = Some(self.book.mark_for(&grant, &mark));
        self.book.hold(&Holder { id, mark }, &grant.addresses);
        outcome
    }

    fn applicant<'a>(&'a self, mark: &'a Mark, request: &'a AddressRequest) -> Applicant<'a> {
        Applicant {
            identity: &mark.identity,
            request,
            families: &self.families,
            held: &[],
        }
    }

    #[track_caller]
    fn tells(&self, owner: &str, request: AddressRequest, words: &str) {
        let outcome = self.clone().create(owner, request);
        assert!(outcome.contains(words), "{outcome}");
    }

    fn delete(&mut self, last: u8, was_asked_for: bool) {
        self.book.now += SignedDuration::from_secs(1);
        let Holder { id, mark } = self.book.holders[&ip(last)].clone();
        let asked_for = Vec::from_iter(was_asked_for.then(|| ip(last)));
        let reservation = Some(self.book.reserve(mark.unwrap(), &asked_for));
        let addresses = vec![ip(last)];
        self.book.free(&Freed {
            id,
            addresses,
            reservation,
            may_be_served: false,
        });
    }

    fn wait_an_hour(&mut self) {
        self.book.now += SignedDuration::from_hours(1);
    }

    fn hear(&mut self, last: u8, answer: Answer) {
        let probes = self.book.probes.get_or_insert_default();
        if let Answer::Reply(machine) = &answer {
            probes.earlier.insert(ip(last), machine.clone());
        }
        probes.answers.insert(ip(last), answer);
    }
}

#[test]
fn a_reserved_address_goes_to_its_own_namespace_by_name_id_or_request_and_to_no_other() {
    let mut site = Site::of_size(3);
    site.create("shop/web", anything());
    site.delete(1, false);
    site.tells("shop/web", anything(), "web [10.0.0.1]");
    site.tells("shop/www", adopting("web"), "web [10.0.0.1]");
    site.tells("shop/www", chosen(1), "www [10.0.0.1]");
    site.tells("shop/www", anything(), "www [10.0.0.2]");
    site.tells("shop/web", chosen(3), "web [10.0.0.3]");
    site.tells("blog/web", anything(), "web [10.0.0.2]");
    site.tells("blog/web", adopting("web"), "only its own namespace");
    site.tells(
        "blog/web",
        trusted(1),
        "reserved until 1970-01-01T01:00:01Z for shop/web",
    );
    site.tells("blog/web", shown(1), "for an object of another namespace");
    site.tells("shop/www", adopting("other"), "remove adoptID");
}

#[test]
fn after_the_hour_anybody_can_ask_for_it_and_its_owner_still_gets_it_while_it_is_free() {
    let mut site = Site::of_size(2);
    site.create("shop/web", chosen(1));
    site.delete(1, true);
    site.wait_an_hour();
    site.tells("shop/web", anything(), "web [10.0.0.1]");
    site.tells("blog/api", chosen(1), "api [10.0.0.1]");
    assert_eq!(site.create("blog/one", anything()), "one [10.0.0.2]");
    assert_eq!(site.create("blog/two", anything()), "two [10.0.0.1]");
    site.delete(1, false);
    site.tells("shop/www", adopting("web"), "no address is reserved for it");
}

#[test]
fn a_rename_and_its_revert_both_find_the_reservation() {
    let mut site = Site::of_size(3);
    site.create("shop/web", anything());
    site.delete(1, false);
    site.create("shop/www", adopting("web"));
    site.delete(1, false);
    site.tells("blog/web", anything(), "[10.0.0.2]");
    assert_eq!(site.create("shop/web", anything()), "web [10.0.0.1]");
}

#[test]
fn a_full_pool_gives_out_the_oldest_reservation_that_was_not_asked_for_with_a_warning() {
    let mut site = Site::of_size(3);
    for name in ["shop/a", "shop/b", "shop/c"] {
        site.create(name, anything());
    }
    site.delete(1, true);
    site.delete(3, false);
    site.delete(2, false);
    assert!((site.create("blog/x", anything())).starts_with("x [10.0.0.3] ReservationTaken"));
    assert!((site.create("blog/y", anything())).starts_with("y [10.0.0.2] ReservationTaken"));
    site.tells(
        "blog/z",
        anything(),
        "full: delete a balancer, or widen --pools; 10.0.0.1 is reserved",
    );
}

#[test]
fn an_owner_whose_address_has_left_the_pool_gets_another_unless_it_names_the_id() {
    let mut site = Site::of_size(3);
    site.create("shop/web", anything());
    site.delete(1, false);
    site.book.pools = Pools(vec![pool(DEFAULT_POOL, 2, 3)]);
    site.tells(
        "shop/web",
        anything(),
        "[10.0.0.2] AddressSkipped: the balancer gets 10.0.0.2, since 10.0.0.1 is outside",
    );
    site.tells("shop/www", adopting("web"), "web [10.0.0.1]");
    site.wait_an_hour();
    site.tells("shop/www", adopting("web"), "10.0.0.1 is outside --pools");
}

#[test]
fn an_address_that_a_host_may_still_serve_goes_only_to_the_same_balancer() {
    let mut site = Site::of_size(1);
    let reservation = Some(site.book.reserve(mark("shop/web"), &[]));
    let (id, addresses) = ("web".into(), vec![ip(1)]);
    site.book.free(&Freed {
        id,
        addresses,
        reservation,
        may_be_served: true,
    });
    site.tells("shop/web", chosen(1), "web [10.0.0.1]");
    site.tells("shop/www", adopting("web"), "web [10.0.0.1]");
    site.tells("shop/www", chosen(1), "once every host has dropped");
    site.tells("blog/api", anything(), "full until every host has dropped");
}

#[test]
fn the_holder_of_an_address_is_named_with_the_way_out_but_not_to_another_tenant() {
    let mut site = Site::of_size(3);
    site.create("shop/tcp", chosen(1));
    site.tells(
        "shop/udp",
        chosen(1),
        "shop/udp and shop/tcp want one address: to share it",
    );
    site.tells("shop/udp", shown(1), "mooring.dev/balancer");
    assert!(!site.create("blog/web", chosen(1)).contains("shop"));
    site.tells("blog/web", trusted(1), "blog/web and shop/tcp");
    site.book
        .holders
        .get_mut(&ip(1))
        .unwrap()
        .mark
        .as_mut()
        .unwrap()
        .retained = true;
    site.tells("shop/new", chosen(1), "retained from shop/tcp: to use it, set adoptID (mooring.dev/adopt-id) to tcp; to delete it, run mooring prune shop/tcp");
}

#[test]
fn the_address_of_a_node_a_host_or_a_gateway_is_skipped_named_and_refused() {
    let mut site = Site::of_size(9);
    site.book
        .known_to_cluster
        .add(ip(1), Use::Node("node-1".into()));
    site.book.known_to_provider.add(ip(2), Use::Host(ip(99)));
    site.book.known_to_provider.add(ip(3), Use::Gateway);
    site.tells("shop/web", anything(), "gets 10.0.0.4, since 10.0.0.1 belongs to node node-1; 10.0.0.2 belongs to host 10.0.0.99; 10.0.0.3 belongs to a gateway");
    for last in 1..=3 {
        let request = AddressRequest {
            shown: vec![ip(last)],
            ..trusted(last)
        };
        site.tells(
            "shop/web",
            request,
            &format!("the address 10.0.0.{last} belongs to"),
        );
    }
    assert!(site.book.clash(ip(1)).unwrap().contains("node node-1 too"));
    assert_eq!(site.book.clash(ip(4)), None);
}

#[test]
fn services_keep_what_they_show_or_ask_for_in_whatever_order_they_come() {
    let mut site = Site::of_size(9);
    let known = &mut site.book.known_to_cluster;
    known.add(ip(1), Use::Shown(key("shop/old")));
    known.add(ip(2), Use::Wanted(key("shop/pinned")));
    known.add(ip(3), Use::External(key("shop/external")));
    site.tells("blog/new", anything(), "new [10.0.0.4]");
    site.tells(
        "blog/new",
        chosen(1),
        "in the status of an object of another namespace",
    );
    site.tells("blog/new", chosen(3), "new [10.0.0.3]");
    site.tells("shop/old", shown(1), "old [10.0.0.1]");
    site.tells(
        "shop/old",
        AddressRequest {
            shown: vec![ip(1)],
            ..chosen(9)
        },
        "old [10.0.0.9]",
    );
    site.tells("shop/far", shown(77), "since 10.0.0.77 is outside --pools");
}

#[test]
fn only_a_service_that_shows_an_address_or_is_trusted_gets_it_once_a_machine_falls_silent() {
    let mut site = Site::of_size(2);
    site.hear(1, Answer::Reply("aa".into()));
    for request in [shown(1), trusted(1)] {
        site.tells(
            "shop/web",
            request,
            "in use by another machine (aa): the balancer is created as soon as",
        );
    }
    site.hear(1, Answer::Silence);
    site.tells("shop/web", shown(1), "web [10.0.0.1]");
    site.tells("shop/web", trusted(1), "web [10.0.0.1]");
    site.tells("shop/web", chosen(1), "after an hour of silence");
    site.tells("shop/web", anything(), "[10.0.0.2] AddressSkipped");
    site.hear(2, Answer::Remembered("bb".into()));
    site.tells(
        "shop/web",
        anything(),
        "10.0.0.2 is in use by another machine (bb)",
    );
}

#[test]
fn the_network_is_asked_about_what_would_be_given_out_and_further_ahead_on_demand() {
    let (mut site, mark, request) = (Site::of_size(9), mark("shop/web"), anything());
    let due = |site: &Site, count, lookahead| {
        let applicants = vec![site.applicant(&mark, &request); count];
        Vec::from_iter(site.book.to_probe(&applicants, lookahead))
    };
    assert_eq!(due(&site, 1, 0), [] as [IpAddr; 0]);
    site.hear(1, Answer::Reply("aa".into()));
    assert_eq!(due(&site, 2, 0), [ip(2), ip(3)]);
    assert_eq!(due(&site, 1, 3), [ip(2), ip(3), ip(4)]);
    site.hear(2, Answer::Silence);
    assert_eq!(due(&site, 1, 3), [] as [IpAddr; 0]);
}

#[test]
fn a_pool_serves_its_namespaces_and_assigns_by_itself_only_if_it_may() {
    let mut site = Site::new(vec![
        Pool {
            auto_assign: false,
            ..pool("public", 1, 9)
        },
        pool("shared", 10, 10),
        Pool {
            namespaces: Some(["shop".into()].into()),
            ..pool("team", 20, 20)
        },
    ]);
    site.tells("blog/web", from("public"), "[10.0.0.1]");
    site.tells("blog/web", shown(5), "[10.0.0.5]");
    site.tells(
        "blog/web",
        from("team"),
        "is for other namespaces; namespace blog may use: public, shared",
    );
    site.tells("blog/web", from("tema"), "\"tema\" does not exist");
    site.tells("blog/web", trusted(20), "namespace blog may not use");
    site.tells("blog/web", shown(20), "[10.0.0.10] AddressSkipped");
    site.tells(
        "shop/web",
        AddressRequest {
            chosen: vec![ip(20)],
            ..from("public")
        },
        "is in the pool team, not in",
    );
    assert_eq!(site.create("shop/one", anything()), "one [10.0.0.20]");
    assert_eq!(site.create("shop/two", anything()), "two [10.0.0.10]");
    site.tells(
        "shop/web",
        anything(),
        "the IPv4 pool is full (team, shared)",
    );
    site.book.pools.0.remove(1);
    site.tells("blog/web", anything(), "name one in addressPool");
}

#[test]
fn the_second_family_comes_from_the_pool_of_the_first_or_not_at_all() {
    let six = |text: &str| text.parse::<IpAddr>().unwrap()..=text.parse().unwrap();
    let (mut public, mut both) = (pool("public", 1, 9), pool("both", 20, 29));
    public.ranges.push(six("fd00::1"));
    both.ranges.push(six("fd00::20"));
    let internal = Pool {
        auto_assign: false,
        ..pool("internal", 10, 19)
    };
    let mut site = Site::new(vec![public, internal, both]);
    site.families.push(Family::V6);
    assert_eq!(
        site.clone().create("shop/web", chosen(10)),
        "web [10.0.0.10]"
    );
    assert_eq!(
        site.clone().create("shop/web", from("internal")),
        "web [10.0.0.10]"
    );
    site.tells("shop/web", chosen(20), "[10.0.0.20, fd00::20]");
}

#[test]
fn a_name_that_was_used_again_gets_its_own_reservation() {
    let mut site = Site::of_size(3);
    site.create("shop/web", anything());
    site.delete(1, false);
    site.create("shop/old", adopting("web"));
    site.book.hold(
        &Holder {
            id: "second".into(),
            mark: Some(mark("shop/web")),
        },
        &[ip(2)],
    );
    site.delete(2, false);
    site.delete(1, false);
    site.tells("shop/web", anything(), "second [10.0.0.2]");
}

#[test]
fn a_full_pool_leaves_a_reservation_alone_for_the_grace() {
    let mut site = Site::of_size(1);
    site.create("shop/web", anything());
    site.delete(1, false);
    let patient = || AddressRequest {
        grace: Duration::from_secs(15),
        ..anything()
    };
    site.tells("blog/web", patient(), "pool is full");
    site.book.now += SignedDuration::from_secs(15);
    site.tells("blog/web", patient(), "ReservationTaken");
}

#[test]
fn an_owner_that_asks_for_its_reserved_address_gets_it_though_another_service_shows_it() {
    let mut site = Site::of_size(1);
    site.create("shop/web", chosen(1));
    site.delete(1, true);
    (site.book.known_to_cluster).add(ip(1), Use::Shown(key("blog/web")));
    site.tells("shop/web", chosen(1), "web [10.0.0.1]");
}

#[test]
fn each_address_of_a_pool_is_counted_once() {
    let mut site = Site::of_size(6);
    site.book.pools.0[0].ranges.push(ip(5)..=ip(8));
    for name in ["shop/a", "shop/b", "shop/c"] {
        site.create(name, anything());
    }
    site.delete(1, false);
    (site.book.known_to_cluster).add(ip(2), Use::Shown(key("shop/b")));
    (site.book.known_to_cluster).add(ip(7), Use::Gateway);
    let [usage] = &site.book.usage()[..] else {
        panic!("it has one family");
    };
    assert_eq!(
        (usage.used, usage.reserved, usage.foreign, usage.free),
        (2, 1, 1, 4)
    );
}
