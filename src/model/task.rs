//! What becomes of one start of the task.

use nix::sys::signal::Signal;

/// Each start gives `SpawnFailed` alone, or else `Spawned`, `Exited` and `Gone` in that order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskEvent {
    Spawned {
        pid: u32,
    },
    SpawnFailed {
        /// As in a shell: 127 if there is no such program, else 126.
        status: u8,
        /// A whole sentence that names the program.
        cause: String,
    },
    /// The leader has ended. Others of its group may be left.
    Exited {
        /// 128+N for signal N.
        status: u8,
        signal: Option<Signal>,
        /// It had the terminal, and died of a SIGINT or SIGQUIT that becalm did not send: someone pressed Ctrl-C.
        from_terminal: bool,
    },
    /// The whole group has ended.
    Gone,
}
