//! The listening socket of `tracer serve`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs},
};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// `:PORT` is every interface, for IPv4 and IPv6, as in other exporters.
pub fn bind(address: &str) -> Result<TcpListener> {
    let candidates: Vec<SocketAddr> = match address.strip_prefix(':').map(str::parse) {
        // The second is for a kernel without IPv6.
        Some(Ok(port)) => {
            vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
        }
        _ => address.to_socket_addrs()?.collect(),
    };
    let mut outcome = None;
    for candidate in candidates {
        let is_lacking = |error: &io::Error| {
            matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL))
        };
        if !outcome.insert(bind_to(candidate)).as_ref().is_err_and(is_lacking) {
            break;
        }
    }
    Ok(outcome.context("the name has no address")??)
}

fn bind_to(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    // Otherwise the kernel queues megabytes for each client that does not read, and charges them to tracer.
    socket.set_tcp_notsent_lowat(16 << 10)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket.into())
}
