//! The state directory: which balancers exist, whose they are, and which address each has.

use std::{
    collections::BTreeSet,
    fmt,
    fs::TryLockError,
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
    time::Duration,
};

use ipnet::{IpAdd, Ipv4Net};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::{fs, io::AsyncWriteExt, time::Instant};

use super::{failed, reservations::Reservations};
use crate::{
    model::{
        Balancer, Order, Owner, State, Warning,
        addresses::{AddressBook, Applicant, DEFAULT_POOL, Holder, Pool, Pools, Reservation, Uses},
    },
    providers::{Error, Result, stored_mark::StoredMark},
};

const VERSION: u32 = 1;
const RECORD_FILE: &str = "balancer.json";
const LAST_ADDRESS_FILE: &str = "last-address";
const LOCK_DEADLINE: Duration = Duration::from_secs(30);

/// A balancer's ID, such as `127-80-0-1-9f3a61c2`. It names the balancer's directory, and so keeps
/// the address taken even when the files there are unreadable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub address: Ipv4Addr,
    nonce: u32,
}

impl Id {
    pub fn parse(text: &str) -> Option<Self> {
        let (address, nonce) = text.rsplit_once('-')?;
        let id = Self {
            address: address.replace('-', ".").parse().ok()?,
            nonce: u32::from_str_radix(nonce, 16).ok()?,
        };
        (id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d] = self.address.octets();
        write!(f, "{a}-{b}-{c}-{d}-{:08x}", self.nonce)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub name: String,
    created: Timestamp,
    /// `None` if the record's file was deleted.
    pub mark: Option<StoredMark>,
}

impl Record {
    pub fn balancer(self, id: Id) -> Balancer {
        Balancer {
            id: id.to_string(),
            name: self.name,
            owner: (self.mark).map_or(Owner::Nobody, |it| Owner::Marked(it.into())),
            state: State::Active,
            addresses: vec![id.address.into()],
            subnets: Vec::new(),
            direct_subnets: Vec::new(),
            pools: vec![DEFAULT_POOL.into()],
            active_host: None,
            location: Vec::new(),
            created: Some(self.created),
            updated: None,
            notes: Vec::new(),
        }
    }
}

/// A lock against other tasks and other processes, held until it is dropped.
pub struct Lock {
    _directory: std::fs::File,
}

pub struct Store {
    root: PathBuf,
    balancers: PathBuf,
    pub reservations: Reservations,
    pool: Ipv4Net,
    pub reservation_period: Duration,
}

impl Store {
    pub fn new(root: PathBuf, pool: Ipv4Net, reservation_period: Duration) -> Self {
        Self {
            balancers: root.join("balancers"),
            reservations: Reservations {
                dir: root.join("reservations"),
            },
            root,
            pool,
            reservation_period,
        }
    }

    pub fn dir(&self, id: Id) -> PathBuf {
        self.balancers.join(id.to_string())
    }

    /// The path of a balancer's directory while it is being created or removed.
    fn hidden_dir(&self, id: Id) -> PathBuf {
        self.balancers.join(format!(".{id}"))
    }

    pub async fn ids(&self) -> Result<BTreeSet<Id>> {
        ids_in(&self.balancers).await
    }

    /// Fails if the state directory was never used. In the wrong one, as under `sudo`, every
    /// balancer would look deleted.
    pub async fn require_used(&self) -> Result<()> {
        fs::metadata(&self.balancers).await.map(drop).map_err(|error| {
            Error::Unsent(format!(
                "cannot read {}: {error}; set --local-state-dir to the directory that holds the balancers' state, or create that directory to start without them",
                self.balancers.display()
            ))
        })
    }

    /// A balancer is absent only if its directory is.
    pub async fn get(&self, id: Id) -> Result<Option<Balancer>> {
        let error = match self.record(id).await {
            Ok(record) => return Ok(Some(record.balancer(id))),
            Err(error) => error,
        };
        let dir = self.dir(id);
        let exists = fs::try_exists(&dir).await;
        let exists = exists.map_err(|error| failed("read", &dir, error))?;
        Ok(exists.then(|| Balancer {
            id: id.to_string(),
            name: String::new(),
            owner: Owner::Unreadable,
            state: State::Failed(format!("damaged: {error}")),
            addresses: vec![id.address.into()],
            subnets: Vec::new(),
            direct_subnets: Vec::new(),
            pools: vec![DEFAULT_POOL.into()],
            active_host: None,
            location: Vec::new(),
            created: None,
            updated: None,
            notes: Vec::new(),
        }))
    }

    pub async fn record(&self, id: Id) -> Result<Record> {
        let path = self.dir(id).join(RECORD_FILE);
        let read = async {
            let bytes = match fs::read(&path).await {
                Err(error) if error.kind() == ErrorKind::NotFound && self.dir(id).exists() => {
                    return Ok(Record {
                        version: VERSION,
                        name: String::new(),
                        created: Timestamp::UNIX_EPOCH,
                        mark: None,
                    });
                }
                bytes => bytes?,
            };
            let record: Record = serde_json::from_slice(&bytes).map_err(|error| {
                io::Error::other(format!("{error}; delete the file, and Mooring writes it again from the L4Balancer's status"))
            })?;
            match record.version {
                VERSION => Ok(record),
                other => Err(io::Error::other(format!(
                    "its format is version {other}, and this Mooring reads version {VERSION}; run the Mooring that wrote it"
                ))),
            }
        };
        read.await.map_err(|error| failed("read", &path, error))
    }

    pub async fn save(&self, id: Id, record: &Record) -> Result<()> {
        save_json(&self.dir(id).join(RECORD_FILE), record).await
    }

    /// `uses` has the addresses that the cluster knows to be in use.
    pub async fn create(&self, order: &Order, uses: Uses) -> Result<(Balancer, Vec<Warning>)> {
        let mut builder = fs::DirBuilder::new();
        builder.recursive(true).mode(0o700);
        let made = builder.create(&self.balancers).await;
        made.map_err(|error| failed("create", &self.balancers, error))?;

        let _lock = lock(&self.balancers).await?;
        let mut book = self.address_book().await?;
        book.known_to_cluster = uses;
        let grant = book.for_new(&Applicant::new(order))?;
        let [IpAddr::V4(address)] = grant.addresses[..] else {
            return Err(Error::Rejected(
                "a balancer has one IPv4 address here".into(),
            ));
        };
        let revived = grant.revives.as_deref().and_then(Id::parse);
        let id = revived.unwrap_or(Id {
            address,
            nonce: fastrand::u32(..),
        });
        let is_kept = order.addresses.shown.contains(&address.into());
        if revived.is_none() && order.addresses.chosen.is_empty() && !is_kept {
            let last = self.root.join(LAST_ADDRESS_FILE);
            write(&last, format!("{address}\n").as_bytes()).await?;
        }
        let record = Record {
            version: VERSION,
            name: order.config.name.clone(),
            created: book.now,
            mark: Some((&book.mark_for(&grant, &order.mark)).into()),
        };
        let draft = self.hidden_dir(id);
        let made = builder.create(&draft).await;
        made.map_err(|error| failed("create", &draft, error))?;
        save_json(&draft.join(RECORD_FILE), &record).await?;
        rename(&draft, &self.dir(id)).await?;
        self.reservations.remove(|it| it.address == address).await?;
        Ok((record.balancer(id), grant.warnings))
    }

    pub async fn address_book(&self) -> Result<AddressBook> {
        let flag = format!("--local-address-pool ({})", self.pool);
        let mut book = AddressBook::new(
            self.pools().await,
            flag,
            self.reservation_period,
            Timestamp::now(),
        );
        (self.reservations.all().await?.iter()).for_each(|it| book.free(it));
        for id in self.ids().await? {
            let mark = self.record(id).await.ok().and_then(|it| it.mark);
            let holder = Holder {
                id: id.to_string(),
                mark: mark.map(Into::into),
            };
            book.hold(&holder, &[id.address.into()]);
        }
        Ok(book)
    }

    /// The pool, rotated to begin after the last assigned address, so that one which clients may
    /// still remember is reused last.
    async fn pools(&self) -> Pools {
        let last = fs::read_to_string(self.root.join(LAST_ADDRESS_FILE)).await;
        let last = last.unwrap_or_default().trim().parse::<Ipv4Addr>().ok();
        let (mut hosts, mut ranges) = (self.pool.hosts(), Vec::new());
        if let Some(first) = hosts.next() {
            let end = hosts.next_back().unwrap_or(first);
            let range = |from: Ipv4Addr, to: Ipv4Addr| from.into()..=to.into();
            ranges = match last.filter(|it| (first..end).contains(it)) {
                Some(last) => vec![range(last.saturating_add(1_u32), end), range(first, last)],
                None => vec![range(first, end)],
            };
        }
        Pools(vec![Pool::default_with(ranges)])
    }

    pub async fn lock(&self, id: Id) -> Result<Lock> {
        lock(&self.dir(id)).await
    }

    /// Saves the reservation before it removes the balancer, so that a concurrent create, or a
    /// crash, always finds one of the two.
    pub async fn remove(&self, id: Id, reservation: Option<Reservation>) -> Result<()> {
        let _lock = lock(&self.balancers).await?;
        self.reservations
            .remove(|it| it.address == id.address && (*it != id || reservation.is_none()))
            .await?;
        if let Some(reservation) = reservation {
            self.reservations.save(id, reservation).await?;
        }
        let remains = self.hidden_dir(id);
        rename(&self.dir(id), &remains).await?;
        let removed = fs::remove_dir_all(&remains).await;
        removed.map_err(|error| failed("remove", &remains, error))
    }
}

pub async fn ids_in(dir: &Path) -> Result<BTreeSet<Id>> {
    let fail = |error| failed("list", dir, error);
    let mut ids = BTreeSet::new();
    let mut entries = match fs::read_dir(dir).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(ids),
        other => other.map_err(fail)?,
    };
    while let Some(entry) = entries.next_entry().await.map_err(fail)? {
        ids.extend(entry.file_name().to_str().and_then(Id::parse));
    }
    Ok(ids)
}

async fn lock(dir: &Path) -> Result<Lock> {
    let gone = || Error::NotFound(format!("{} does not exist", dir.display()));
    let directory = match fs::File::open(dir).await {
        Ok(file) => file.into_std().await,
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(gone()),
        Err(error) => return Err(failed("open", dir, error)),
    };
    let deadline = Instant::now() + LOCK_DEADLINE;
    while Instant::now() < deadline {
        match directory.try_lock() {
            // The lock's last holder may have deleted the directory.
            Ok(()) if !dir.exists() => return Err(gone()),
            Ok(()) => {
                return Ok(Lock {
                    _directory: directory,
                });
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
            Err(TryLockError::Error(error)) => return Err(failed("lock", dir, error)),
        }
    }
    Err(Error::Busy(format!(
        "{} is locked by another change",
        dir.display()
    )))
}

pub async fn save_json(path: &Path, value: &(impl Serialize + Sync)) -> Result<()> {
    let json = serde_json::to_vec_pretty(value);
    let json = json.map_err(|error| failed("write", path, error.into()))?;
    let draft = path.with_extension("new");
    write(&draft, &json).await?;
    rename(&draft, path).await
}

pub async fn write(path: &Path, content: &[u8]) -> Result<()> {
    let write = async {
        let mut file = fs::File::create(path).await?;
        file.write_all(content).await?;
        file.flush().await?;
        file.sync_all().await
    };
    write.await.map_err(|error| failed("write", path, error))
}

/// Renames durably: once this returns, a power cut does not undo it.
pub async fn rename(from: &Path, to: &Path) -> Result<()> {
    let rename = async {
        fs::rename(from, to).await?;
        fs::File::open(to.parent().unwrap_or(to))
            .await?
            .sync_all()
            .await
    };
    rename.await.map_err(|error| failed("rename", from, error))
}
