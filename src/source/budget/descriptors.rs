//! Fits the budgets of all servers together to the process's limit of open files.

use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit};

use crate::config::Config;
use crate::model::Server;

/// Kept for starting the task and commands, writing files, locks and the status listener.
const RESERVE: usize = 64;
const USUAL: [(Server, usize); 3] = [(Server::Consul, 128), (Server::Nomad, 64), (Server::Vault, 8)];

/// Of Consul's 200 for each host. consul-template would take as many for the same queries.
const STRETCHED: usize = 184;

/// Counted before the first connection. A reload's new sources take the place of the old ones.
static FREE: LazyLock<usize> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| soft.try_into().ok());
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let unused = limit.unwrap_or(usize::MAX).saturating_sub(open);
    unused - RESERVE.min(unused / 2)
});

/// How many connections a budget may have.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub usual: usize,
    /// Up to so many, if that gives every watch its own. Short of that, more would only be taken from the neighbours.
    pub stretched: usize,
}

impl From<usize> for Allowance {
    fn from(most: usize) -> Self {
        Self { usual: most, stretched: most }
    }
}

/// The most connections to use on `server`.
pub fn most_connections(config: &Config, server: Server) -> usize {
    let wanted = wanted(config);
    let own = USUAL.iter().position(|(of, _)| *of == server).map_or(1, |at| wanted[at]);
    let most = own.min(fair_share(wanted, *FREE)).max(1);
    if most < own {
        tracing::info!(topic = "source", "the open-file limit allows only {most} of {own} connections to {server}");
    }
    most
}

/// Only a default budget stretches. The agent's does not, as it needs the rest of the cap for what it passes on.
pub fn consul_allowance(config: &Config) -> Allowance {
    let usual = most_connections(config, Server::Consul);
    let [_, nomad, vault] = wanted(config);
    let is_default = config.consul.connection.max_connections.is_none() && config.agent.is_none();
    Allowance { usual, stretched: if is_default && STRETCHED + nomad + vault <= *FREE { STRETCHED } else { usual } }
}

/// In the order of `USUAL`.
fn wanted(config: &Config) -> [usize; 3] {
    let given = [&config.consul.connection, &config.nomad.connection, &config.vault.connection];
    [0, 1, 2].map(|at| given[at].max_connections.unwrap_or(USUAL[at].1))
}

/// The largest cap under which the budgets together stay within `free`.
fn fair_share(mut wanted: [usize; 3], mut free: usize) -> usize {
    wanted.sort_unstable();
    for (budget, left) in wanted.into_iter().zip([3, 2, 1]) {
        if budget > free / left {
            return free / left;
        }
        free -= budget;
    }
    usize::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_budgets_are_cut_first_and_none_is_cut_if_all_fit() {
        let shares = [1000, 200, 190, 60, 0].map(|free| fair_share([128, 64, 8], free));
        assert_eq!(shares, [usize::MAX, usize::MAX, 118, 26, 0]);
    }
}
