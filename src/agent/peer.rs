//! Who is at the other end of a connection.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use nix::unistd::geteuid;
use tokio::sync::OnceCell;

use crate::background::blocking;
use crate::telemetry::status::socket::Remote;

pub struct Peer {
    remote: Remote,
    user: OnceCell<Option<u32>>,
}

impl Peer {
    pub fn new(remote: Remote) -> Self {
        Self { remote, user: OnceCell::new() }
    }

    /// Whether it runs on this host as root or as the agent's user, and so could read the agent's token anyway.
    pub async fn is_privileged(&self) -> bool {
        let user = self.user.get_or_init(|| async {
            match self.remote {
                Remote::Unix(credentials) => credentials.map(|it| it.uid()),
                Remote::Tcp { from, to } => blocking(move || owner(from, to)).await.ok()?,
            }
        });
        user.await.is_some_and(|user| [0, geteuid().as_raw()].contains(&user))
    }
}

/// The user of the socket in this network namespace that is connected from `from` to `to`. Blocks.
fn owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let wanted = [from, to].map(|end| Some((end.ip().to_canonical(), end.port())));
    ["/proc/self/net/tcp", "/proc/self/net/tcp6"].into_iter().find_map(|table| {
        fs::read_to_string(table).ok()?.lines().find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().take(10).collect();
            // A socket that its process has closed has no inode, and shows as root's.
            let [_, local, remote, _, _, _, _, user, _, inode] = fields[..] else { return None };
            if [local, remote].map(read_end) == wanted && inode != "0" { user.parse().ok() } else { None }
        })
    })
}

/// The kernel prints an address in hexadecimal, as 32-bit words in the host's byte order.
fn read_end(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let bytes = data_encoding::HEXUPPER.decode(address.as_bytes()).ok()?;
    let bytes: Vec<u8> = bytes.as_chunks().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    let address =
        <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some((address.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_has_an_owner_only_while_its_process_holds_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to = listener.local_addr().unwrap();
        let client = TcpStream::connect(to).unwrap();
        let from = client.local_addr().unwrap();
        assert_eq!(owner(from, to), Some(geteuid().as_raw()));
        assert_eq!(owner(SocketAddr::from(([10, 1, 2, 3], from.port())), to), None);
        let mapped =
            if cfg!(target_endian = "little") { "0000000000000000FFFF00000100007F:0050" } else { "7F000001:0050" };
        assert_eq!(read_end(mapped), Some((to.ip(), 80)));
    }
}
