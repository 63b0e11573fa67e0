//! The forward proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` choose, as they do for the servers' own CLIs.

use std::net::IpAddr;

use ipnet::IpNet;

use super::address::{Address, Place, split_port};

/// The proxy for a server, if it has one. This host is always reached directly.
pub(super) fn choose(server: &Address, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Address>, String> {
    let Place::Tcp { host, port } = &server.place else { return Ok(None) };
    let set = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
    let either_case = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
    let name = if server.tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(proxy) = either_case(name) else { return Ok(None) };
    let is_here = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let exceptions = either_case("NO_PROXY").unwrap_or_default();
    if is_here || exceptions.split(',').any(|entry| exempts(entry.trim(), host, *port)) {
        return Ok(None);
    }
    match Address::parse(&proxy, false) {
        Ok(proxy @ Address { tls: false, place: Place::Tcp { .. }, .. }) => Ok(Some(proxy)),
        _ => Err(format!("{name} must be an http:// URL; fix it, or add {host} to NO_PROXY")),
    }
}

/// An entry is `*`, a network, an address, a domain, or with a leading dot only the names below a domain.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return host.parse::<IpAddr>().is_ok_and(|ip| network.contains(&ip));
    }
    let Ok((name, only_port)) = split_port(entry.trim_start_matches('*')) else { return false };
    let fits = |before: &str| name.starts_with('.') || before.is_empty() || before.ends_with('.');
    only_port.is_none_or(|only| only == port) && host.strip_suffix(&name).is_some_and(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(server: &str, exceptions: &str) -> bool {
        let variables = [("http_proxy", "proxy.test:3128"), ("NO_PROXY", exceptions)];
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        choose(&Address::parse(server, false).unwrap(), variable).unwrap().is_some()
    }

    #[test]
    fn this_host_and_the_other_scheme_are_not_proxied() {
        for server in ["localhost:1", "127.0.0.9:1", "[::1]:1", "unix:///a", "https://a.test"] {
            assert!(!is_proxied(server, ""), "{server}");
        }
    }

    #[test]
    fn each_kind_of_exception_takes_in_what_it_names_and_no_more() {
        assert!(!is_proxied("a.test", "*"));
        for (exceptions, inside, outside) in [
            ("x, Corp.test", "a.corp.test", "acorp.test"),
            (".corp.test", "a.corp.test", "corp.test"),
            ("corp.test:8500", "corp.test:8500", "corp.test:8501"),
            ("10.1.0.0/16", "10.1.2.3", "10.2.0.1"),
            ("10.1.2.3", "10.1.2.3", "10.1.2.4"),
            ("fd00::/8", "[fd00::1]:1", "[fe00::1]:1"),
        ] {
            assert!(!is_proxied(inside, exceptions) && is_proxied(outside, exceptions), "{exceptions}");
        }
    }
}
