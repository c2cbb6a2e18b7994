//! Who may read the page and `/recording.json` without `--allow-remote-history`.

use std::net::IpAddr;

use hyper::{HeaderMap, header::HOST, http::uri::Authority};

/// The error is the body of the 403 response.
pub fn check_history_access(peer: IpAddr, headers: &HeaderMap) -> Result<(), &'static str> {
    // A dual-stack listener reports an IPv4 peer as ::ffff:a.b.c.d.
    if !peer.to_canonical().is_loopback() {
        return Err("the history is served only to loopback peers: use an ssh tunnel or kubectl \
                    port-forward, or start tracer serve with --allow-remote-history");
    }
    // With DNS rebinding a local browser is the peer, and Host has the other site's domain.
    if !headers.get_all(HOST).iter().all(|host| is_localhost_or_ip_address(host.as_bytes())) {
        return Err(
            "the history is served only if the Host header is localhost or an IP address: \
                    use one of those, or start tracer serve with --allow-remote-history",
        );
    }
    Ok(())
}

/// Any port and address pass, since a tunnel's listening end can have any.
fn is_localhost_or_ip_address(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host();
        name.trim_suffix('.').eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use hyper::header::HeaderValue;

    use super::*;

    fn is_allowed(peer: &str, host: &str) -> bool {
        let host = HeaderValue::from_bytes(host.as_bytes()).unwrap();
        check_history_access(peer.parse().unwrap(), &HeaderMap::from_iter([(HOST, host)])).is_ok()
    }

    #[test]
    fn only_loopback_peers_are_allowed() {
        for peer in ["127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1"] {
            assert!(is_allowed(peer, "localhost"), "{peer}");
        }
        for peer in ["192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1", "fe80::1", "::127.0.0.1"] {
            assert!(!is_allowed(peer, "localhost"), "{peer}");
        }
    }

    #[test]
    fn only_hosts_that_dns_cannot_rebind_are_allowed() {
        for host in ["localhost:8080", "LocalHost.", "127.0.0.1:1", "[::1]:9743", "192.0.2.1"] {
            assert!(is_allowed("::1", host), "{host}");
        }
        for host in ["a.example", "localhost.example", "127.0.0.1.example:9743", "é.example", ""] {
            assert!(!is_allowed("::1", host), "{host}");
        }
        crate::os::fuzz::check("[::1]:9743", |host| is_localhost_or_ip_address(host.as_bytes()));
    }
}
