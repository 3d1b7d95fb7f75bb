//! A loopback port that stays ours while nothing listens on it.

use std::io::Result;
use std::net::{Ipv4Addr, SocketAddr};
use tokio::net::{TcpListener, TcpSocket};

/// A bound socket that never listens: connections are refused, yet the kernel gives the port to nobody else.
/// Listeners join it through `SO_REUSEPORT`.
pub struct Port {
    pub address: SocketAddr,
    _reservation: TcpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let socket = bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self { address: socket.local_addr()?, _reservation: socket })
    }

    pub fn listen(&self) -> Result<TcpListener> {
        bind(self.address)?.listen(1024)
    }
}

fn bind(address: SocketAddr) -> Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    Ok(socket)
}
