//! Running a program with a time limit, and what came of it.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fmt, thread};

use crate::Target;

/// A program to run, any number of times.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    target: Option<Target>,
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: Option<PathBuf>,
    stdin: Vec<u8>,
    timeout: Duration,
}

/// How a program ended and what it printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Outcome {
    /// Its exit status or fatal signal.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Run {
    /// A program built for the architecture under test, such as a fixture.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { target: Some(Target::tested()), ..Self::host(program) }
    }

    /// A tool of the build machine.
    pub fn host(program: impl AsRef<OsStr>) -> Self {
        let (words, timeout) = (vec![program.as_ref().into()], Duration::from_secs(180));
        Self { target: None, words, env: Vec::new(), dir: None, stdin: Vec::new(), timeout }
    }

    /// The Cargo that started us, in the root of the checkout and with time for a cold build.
    pub fn cargo() -> Self {
        let cargo = Self::host(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.dir(crate::paths::root()).timeout(Duration::from_secs(1200))
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets an environment variable. The rest are inherited, except Cargo's `LD_LIBRARY_PATH`.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the working directory.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Sets the standard input, which is otherwise empty.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    /// Sets how long it may take. Past that, it is killed and the caller panics.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The plain command, with no time limit, for callers that manage the process themselves.
    pub fn command(&self) -> Command {
        let mut command = match self.target.and_then(Target::emulator) {
            Some([emulator, options @ ..]) => {
                let mut command = Command::new(emulator);
                // Loader variables are for the guest, not for the emulator. But `-E` splits at
                // commas, so a value that has one must be inherited.
                for (name, value) in &self.env {
                    if value.as_encoded_bytes().contains(&b',') {
                        command.env(name, value);
                    } else {
                        command.arg("-E").arg([name.as_os_str(), value].join("=".as_ref()));
                    }
                }
                command.env_remove("LD_LIBRARY_PATH").args(options).arg(&self.words[0]);
                command
            }
            None => {
                let mut command = Command::new(&self.words[0]);
                match self.target.and_then(Target::private_libraries) {
                    Some(folder) => command.env("LD_LIBRARY_PATH", folder),
                    None => command.env_remove("LD_LIBRARY_PATH"),
                };
                command.envs(self.env.iter().cloned());
                command
            }
        };
        command.args(&self.words[1..]);
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        command
    }

    /// Runs it, however it ends.
    #[track_caller]
    pub fn outcome(&self) -> Outcome {
        self.try_outcome().unwrap_or_else(|killed| {
            panic!("{:?} did not end within {:?}: {killed:?}", self.command(), self.timeout)
        })
    }

    /// Runs it. The result is an error if it had to be killed at its time limit.
    #[track_caller]
    pub fn try_outcome(&self) -> Result<Outcome, Outcome> {
        let mut command = self.command();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let spawned = command.process_group(0).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let group = child.id() as libc::pid_t;
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (ended, watch) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let watchdog = scope.spawn(move || {
                let late = watch.recv_timeout(self.timeout) == Err(RecvTimeoutError::Timeout);
                if late {
                    // SAFETY: `kill` touches no memory. The group is the one made above, so that
                    // the child's own children go too and release the pipes.
                    unsafe { libc::kill(-group, libc::SIGKILL) };
                }
                late
            });
            // A program may end without reading its input.
            scope.spawn(|| stdin.map(|mut pipe| pipe.write_all(&self.stdin)));
            let stderr = scope.spawn(|| drain(stderr));
            let (stdout, stderr) = (drain(stdout), stderr.join().expect("reading does not panic"));
            let status = child.wait().expect("the child is ours to wait for");
            drop(ended);
            let outcome = Outcome { status, stdout, stderr };
            if watchdog.join().expect("waiting does not panic") {
                Err(outcome)
            } else {
                Ok(outcome)
            }
        })
    }

    /// Runs it, requires success and returns its standard output.
    #[track_caller]
    pub fn stdout(&self) -> String {
        let outcome = self.outcome();
        assert!(outcome.status.success(), "{:?} failed with {outcome:?}", self.command());
        outcome.stdout
    }
}

fn drain(pipe: Option<impl Read>) -> String {
    let mut bytes = Vec::new();
    pipe.expect("the stream was piped").read_to_end(&mut bytes).expect("a pipe is readable");
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Outcome {
    /// The signal that ended the program, if one did.
    pub fn signal(&self) -> Option<i32> {
        self.status.signal()
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}
