//! What becalm was started with and then changed for its own use. Children get it back.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;

use nix::libc::{self, c_int, rlim_t};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;

use super::launch::Launch;

/// The signals whose dispositions Rust or becalm sets.
const CHANGED: [c_int; 3] = [libc::SIGPIPE, libc::SIGXFSZ, libc::SIGCHLD];

struct Inherited {
    /// Each of `CHANGED`, with `SIG_IGN` or `SIG_DFL`.
    dispositions: Vec<(c_int, libc::sighandler_t)>,
    mask: SigSet,
    descriptor_limits: Option<(rlim_t, rlim_t)>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Runs before `main`, by when Rust has already replaced the disposition of SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn note() {
        inherited();
    }
    note
};

fn inherited() -> &'static Inherited {
    INHERITED.get_or_init(|| Inherited {
        dispositions: CHANGED.into_iter().filter_map(|signal| Some((signal, disposition(signal)?))).collect(),
        mask: SigSet::thread_get_mask().unwrap_or_else(|_| SigSet::empty()),
        descriptor_limits: getrlimit(Resource::RLIMIT_NOFILE).ok(),
    })
}

fn disposition(signal: c_int) -> Option<libc::sighandler_t> {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills in `action`, for which all zeroes are valid too.
    let action =
        unsafe { (libc::sigaction(signal, ptr::null(), action.as_mut_ptr()) == 0).then(|| action.assume_init()) }?;
    Some(if action.sa_sigaction == libc::SIG_IGN { libc::SIG_IGN } else { libc::SIG_DFL })
}

/// Each watch may take a connection, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    const ENOUGH: rlim_t = 1 << 20;
    if let Some((soft, hard)) = inherited().descriptor_limits {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(ENOUGH).max(soft), hard);
    }
}

/// Add this after the other steps: it lets signals through. Those in `heeded` are left neither
/// ignored nor blocked.
pub fn restore_in(launch: &mut Launch, heeded: SigSet) {
    let inherited = inherited();
    let restore = move || {
        let heeded_ones = heeded.iter().map(|signal| (signal as c_int, libc::SIG_DFL));
        for (signal, disposition) in inherited.dispositions.iter().copied().chain(heeded_ones) {
            // SAFETY: the disposition is `SIG_IGN` or `SIG_DFL`.
            unsafe { libc::signal(signal, disposition) };
        }
        if let Some((soft, hard)) = inherited.descriptor_limits {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
        }
        inherited.mask.thread_set_mask()?;
        heeded.thread_unblock()
    };
    // SAFETY: `restore` makes system calls only, and neither allocates nor locks.
    unsafe { launch.before_exec(restore) };
}
