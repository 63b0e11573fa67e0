//! Programs that are run to their end: commands, validators, hooks and plugins.

use std::ffi::OsString;
use std::fs::File;
use std::future::pending;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::kill_guard::KillGuard;
use super::launch::Launch;
use super::procfs;
use super::program::{Program, inherited_variables};
use super::reaper::Processes;
use crate::background;
use crate::config::{self, Inherit};
use crate::os::files::Preview;

/// How much of the end of a command's output is kept.
const KEPT_OUTPUT: usize = 8 << 10;
/// The most that a pipe holds, unless root has allowed more.
const PIPE_CAPACITY: usize = 1 << 20;
const CHUNK: usize = 16 << 10;
/// How long killed processes are waited for. One that is stuck in the kernel may never end.
const DEATH_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Added to what the command inherits.
    pub env: Vec<(OsString, OsString)>,
    /// Left out of what the command inherits.
    pub withheld: Vec<String>,
    pub output: OutputMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputMode {
    /// To becalm's stdout and stderr.
    #[default]
    Pass,
    /// The end of both streams is kept, as `output`.
    Capture,
    /// All of stdout is kept, and more than `limit` bytes of it is a failure. The end of stderr is kept as `output`.
    Answer { limit: usize },
}

/// The command exited with status 0.
#[derive(Debug)]
pub struct Finished {
    pub stdout: Vec<u8>,
    pub output: String,
}

/// It is shown without the output, which may quote secrets.
#[derive(Debug, thiserror::Error)]
#[error("{failure}")]
pub struct RunError {
    pub failure: CommandFailure,
    pub output: String,
}

/// Each reads on from the command's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandFailure {
    #[error("could not start: {0}")]
    Start(String),
    #[error("exited with status {0}")]
    Status(i32),
    #[error("was killed by {}", Signal::try_from(*.0).map_or_else(|_| format!("signal {}", .0), |signal| signal.to_string()))]
    Signal(i32),
    #[error("timed out after {}", config::duration::display(*.0))]
    TimedOut(Duration),
    #[error("printed more than {0} bytes")]
    TooMuch(usize),
}

impl Processes {
    /// If the command fails or times out, or the future is dropped, all that it started is killed. If it succeeds, what
    /// it leaves running lives on.
    pub async fn run(&self, command: &config::Command, options: RunOptions) -> Result<Finished, RunError> {
        self.run_in(None, command, options).await
    }

    pub(super) async fn run_in(
        &self,
        preview: Option<&Preview>,
        command: &config::Command,
        options: RunOptions,
    ) -> Result<Finished, RunError> {
        let argv: Vec<_> = command.argv.iter().map(OsString::from).collect();
        let env = environment(&command.inherit, options.env, &options.withheld);
        let program = Program::find(&argv, &env);
        let mut run = self.spawn_command(&program, preview, options.output).map_err(|error| RunError {
            failure: CommandFailure::Start(program.explain(&error)),
            output: String::new(),
        })?;
        let outcome = run.wait(command.timeout).await;
        let output = run.output.text();
        match outcome {
            Ok(()) => Ok(Finished { stdout: run.release(), output }),
            Err(failure) => {
                run.kill_and_wait().await;
                Err(RunError { failure, output })
            }
        }
    }

    fn spawn_command(&self, program: &Program, preview: Option<&Preview>, mode: OutputMode) -> io::Result<CommandRun> {
        let (mut stdout, mut output) = (Capture::default(), Capture::default());
        let input = File::open("/dev/null")?;
        let writers = match mode {
            OutputMode::Pass => None,
            OutputMode::Capture => {
                let writer = output.open(Keep::End)?;
                Some((writer.try_clone()?, writer))
            }
            OutputMode::Answer { limit } => Some((stdout.open(Keep::All { limit })?, output.open(Keep::End)?)),
        };
        let prepare = || {
            dup2_stdin(&input)?;
            if let Some((stdout, stderr)) = &writers {
                dup2_stdout(stdout)?;
                dup2_stderr(stderr)?;
            }
            preview.map_or(Ok(()), Preview::enter)?;
            // A session, unlike a group, holds children such as `timeout` that make groups of their own. It also has no
            // terminal, so a prompt for a password fails instead of hanging.
            setsid().map(drop)
        };
        let mut launch = Launch::default();
        launch.forks = preview.is_some();
        // SAFETY: `prepare` makes system calls only.
        unsafe { launch.before_exec(prepare) };

        let mut children = self.children();
        let (session, kill_guard) = KillGuard::spawn(program, launch, SigSet::empty())?;
        let (waiter, exit) = oneshot::channel();
        children.commands.insert(session, waiter);
        Ok(CommandRun { session, kill_guard: Some(kill_guard), exit, stdout, output })
    }
}

fn environment(inherit: &Inherit, added: Vec<(OsString, OsString)>, withheld: &[String]) -> Vec<(OsString, OsString)> {
    let inherited = inherited_variables(inherit).filter(|(name, _)| !withheld.iter().any(|other| name == &**other));
    let custom = inherit.custom.iter().map(|(name, value)| (name.into(), value.into()));
    inherited.chain(added).chain(custom).collect()
}

struct CommandRun {
    session: Pid,
    /// Present until the command's processes have been killed or let go.
    kill_guard: Option<KillGuard>,
    exit: oneshot::Receiver<ExitStatus>,
    stdout: Capture,
    output: Capture,
}

impl CommandRun {
    /// Ends when the leader does, whoever else holds the pipes.
    async fn wait(&mut self, timeout: Option<Duration>) -> Result<(), CommandFailure> {
        let expiry = async {
            let Some(timeout) = timeout else { return pending().await };
            sleep(timeout).await;
            timeout
        };
        tokio::pin!(expiry);
        let status = loop {
            tokio::select! {
                biased;
                Ok(status) = &mut self.exit, if !self.exit.is_terminated() => break status,
                timeout = &mut expiry => return Err(CommandFailure::TimedOut(timeout)),
                read = async {
                    tokio::select! {
                        read = self.stdout.read() => read,
                        read = self.output.read() => read,
                    }
                } => read?,
            }
        };
        self.output.read_rest()?;
        self.stdout.read_rest()?;
        match (status.code(), status.signal()) {
            (Some(0), _) => Ok(()),
            (Some(code), _) => Err(CommandFailure::Status(code)),
            (None, signal) => Err(CommandFailure::Signal(signal.unwrap_or_default())),
        }
    }

    /// Gives the command's stdout.
    fn release(mut self) -> Vec<u8> {
        if let Some(kill_guard) = self.kill_guard.take() {
            kill_guard.release();
        }
        // A daemon that kept a pipe would die of SIGPIPE if nothing read it.
        for mut pipe in [self.stdout.pipe.take(), self.output.pipe.take()].into_iter().flatten() {
            background::spawn(async move { _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
        std::mem::take(&mut self.stdout.bytes)
    }

    /// Waits so that a retry never overlaps what is left of this run.
    async fn kill_and_wait(mut self) {
        let start = Instant::now();
        while self.kill() && start.elapsed() < DEATH_WAIT {
            sleep(start.elapsed().max(Duration::from_millis(2))).await;
        }
        self.kill_guard = None;
    }

    /// Tells whether there was anything to kill.
    fn kill(&self) -> bool {
        // Listed first: once its parent is dead, nothing ties a process in another session to this one.
        let descendants = procfs::descendants(self.session);
        let has_group = killpg(self.session, Signal::SIGKILL).is_ok();
        for &pid in &descendants {
            let _ = kill(pid, Signal::SIGKILL);
        }
        has_group || !descendants.is_empty()
    }
}

impl Drop for CommandRun {
    fn drop(&mut self) {
        if self.kill_guard.is_some() {
            self.kill();
        }
    }
}

#[derive(Default)]
struct Capture {
    /// Present until its end is read.
    pipe: Option<pipe::Receiver>,
    keep: Keep,
    bytes: Vec<u8>,
    is_cut: bool,
}

#[derive(Clone, Copy, Default)]
enum Keep {
    #[default]
    End,
    All {
        limit: usize,
    },
}

impl Capture {
    fn open(&mut self, keep: Keep) -> io::Result<io::PipeWriter> {
        let (reader, writer) = io::pipe()?;
        self.pipe = Some(pipe::Receiver::from_owned_fd(reader.into())?);
        self.keep = keep;
        Ok(writer)
    }

    /// Reads once. Safe to cancel.
    async fn read(&mut self) -> Result<(), CommandFailure> {
        let Some(pipe) = &mut self.pipe else { return pending().await };
        self.bytes.reserve(CHUNK);
        if !matches!(pipe.read_buf(&mut self.bytes).await, Ok(1..)) {
            self.pipe = None;
        }
        self.trim()
    }

    /// Takes what the pipe holds now. The runtime may not yet know that it is readable.
    fn read_rest(&mut self) -> Result<(), CommandFailure> {
        let mut chunk = [0; CHUNK];
        for _ in 0..PIPE_CAPACITY / CHUNK {
            let Some(Ok(count @ 1..)) = self.pipe.as_ref().map(|pipe| nix::unistd::read(pipe, &mut chunk)) else {
                break;
            };
            self.bytes.extend_from_slice(&chunk[..count]);
            self.trim()?;
        }
        Ok(())
    }

    fn trim(&mut self) -> Result<(), CommandFailure> {
        match self.keep {
            Keep::All { limit } if self.bytes.len() > limit => return Err(CommandFailure::TooMuch(limit)),
            Keep::End if self.bytes.len() > KEPT_OUTPUT => {
                self.bytes.drain(..self.bytes.len() - KEPT_OUTPUT);
                self.is_cut = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn text(&self) -> String {
        let mark = if self.is_cut { "..." } else { "" };
        format!("{mark}{}", String::from_utf8_lossy(&self.bytes).trim_end())
    }
}
