//! Fits the budgets of all servers together to the process's limit of open files.

use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit};

use crate::config::Config;
use crate::model::Server;

/// Kept for starting the task and commands, writing files, locks and the status listener.
const RESERVE: usize = 64;
const USUAL: [(Server, usize); 3] = [(Server::Consul, 128), (Server::Nomad, 64), (Server::Vault, 8)];

/// Counted before the first connection. A reload's new sources take the place of the old ones.
static FREE: LazyLock<usize> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| soft.try_into().ok());
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let unused = limit.unwrap_or(usize::MAX).saturating_sub(open);
    unused - RESERVE.min(unused / 2)
});

/// The most connections to use on `server`.
pub fn most_connections(config: &Config, server: Server) -> usize {
    let given = [&config.consul.connection, &config.nomad.connection, &config.vault.connection];
    let wanted = [0, 1, 2].map(|at| given[at].max_connections.unwrap_or(USUAL[at].1));
    let own = USUAL.iter().position(|(of, _)| *of == server).map_or(1, |at| wanted[at]);
    let most = own.min(fair_share(wanted, *FREE)).max(1);
    if most < own {
        tracing::info!(topic = "source", "the open-file limit allows only {most} of {own} connections to {server}");
    }
    most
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
