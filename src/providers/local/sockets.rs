//! The TCP connections of a process, from `/proc`. An HAProxy that a reload has replaced has no
//! stats socket to ask.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    net::IpAddr,
};

use rustix::process::Pid;

/// How many connections these processes have to each address, leaving out the clients that
/// connected to `front`.
pub async fn outgoing(pids: Vec<Pid>, front: IpAddr) -> io::Result<BTreeMap<IpAddr, u32>> {
    let count = move || {
        let mut counts = BTreeMap::new();
        let inodes: BTreeSet<_> = pids.into_iter().flat_map(inodes).collect();
        if inodes.is_empty() {
            return counts;
        }
        // The second is absent where IPv6 is off.
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
        for row in tables.iter().flatten().flat_map(|it| it.lines()) {
            let fields: Vec<_> = row.split_whitespace().collect();
            if let [_, local, peer, _, _, _, _, _, _, inode, ..] = fields[..]
                && inodes.contains(inode)
                && address(local) != Some(front)
                && let Some(peer) = address(peer)
            {
                *counts.entry(peer).or_default() += 1;
            }
        }
        counts
    };
    Ok(tokio::task::spawn_blocking(count).await?)
}

/// The inodes of a process's sockets. Empty if the process has ended.
fn inodes(pid: Pid) -> impl Iterator<Item = String> {
    let files = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid()));
    files.into_iter().flatten().filter_map(|file| {
        let target = fs::read_link(file.ok()?.path()).ok()?;
        let inode = target.to_str()?.strip_prefix("socket:[")?;
        Some(inode.trim_end_matches(']').to_owned())
    })
}

/// Parses `ADDRESS:PORT` of `/proc/net/tcp`, where the address is in hexadecimal 32-bit words of
/// native byte order.
fn address(socket: &str) -> Option<IpAddr> {
    let (digits, _) = socket.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..digits.len()).step_by(8) {
        let word = u32::from_str_radix(digits.get(start..start + 8)?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    (v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))).ok()
}
