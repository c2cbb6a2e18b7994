//! Plain requests to servers on loopback.

use std::{
    io::{Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::text;

/// Sends `request` to a server on loopback, and gives all of its answer.
pub fn exchange(port: u16, request: &str) -> Result<String> {
    exchange_with(("127.0.0.1", port), request)
}

pub fn exchange_with(address: impl ToSocketAddrs, request: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(request.as_bytes())?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).map(|_| text(&answer)).context("no answer")
}

/// The body of a successful GET.
pub fn fetch(port: u16, path: &str) -> Result<String> {
    let answer = exchange(port, &format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n"))?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no head")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{head}");
    Ok(body.to_owned())
}

pub fn free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
