//! The ways in which a program can get an unwinder, and the check that it got the one intended.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use xtask::{Fixture, Outcome, Run, Target, dist, fixture_path, tool};

/// How a program gets its unwinder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Deployment {
    /// The toolchain's libgcc_s, to compare with.
    System,
    /// The toolchain's `libgcc_eh.a` in a fully static program, to compare with.
    SystemStatic,
    /// The same under `-static-pie`.
    SystemStaticPie,
    /// conda-forge's newest libgcc_s and libstdc++, to compare with.
    SystemNewest,
    /// The toolchain's libgcc_s beside our hosted loader, to compare with.
    SystemHosted,
    /// Our libgcc_s, through `LD_LIBRARY_PATH`.
    LibraryPath,
    /// The same, with conda-forge's newest libstdc++.
    Newest,
    /// The same, with glibc's loader run as a command.
    LoaderCommand,
    /// The same, on our interpreter.
    Interpreter,
    /// The same, in a program that is linked to our hosted loader.
    Hosted,
    /// Our libgcc_s, through `LD_PRELOAD`.
    Preload,
    /// Our libgcc_s, through the program's rpath.
    Rpath,
    /// Our static library, in a program that has shared libraries.
    Archive,
    /// Our static library, under `-static`.
    Static,
    /// Our static library, under `-static-pie`.
    StaticPie,
}

impl Deployment {
    /// How most programs get ours. A port has only the static library.
    pub fn usual() -> Self {
        if Target::tested().is_port() { Self::Archive } else { Self::LibraryPath }
    }

    /// Whether the program has no shared libraries.
    pub fn is_static(self) -> bool {
        matches!(self, Self::SystemStatic | Self::SystemStaticPie | Self::Static | Self::StaticPie)
    }

    /// The deployment whose output this one's must equal.
    pub fn reference(self) -> Self {
        match self {
            Self::SystemStatic | Self::Static => Self::SystemStatic,
            Self::SystemStaticPie | Self::StaticPie => Self::SystemStaticPie,
            Self::SystemNewest | Self::Newest => Self::SystemNewest,
            Self::SystemHosted | Self::Hosted => Self::SystemHosted,
            _ => Self::System,
        }
    }

    /// The object that defines `finish`, which reports whose unwinder the process has.
    pub fn witness(self) -> PathBuf {
        let object = Fixture::object().source(fixture_path!("support/witness.c"));
        object.flag("-fPIC").flags(self.is_static().then_some("-DFULLY_STATIC")).build()
    }

    /// Links `program` with the witness, for this deployment.
    pub fn link(self, program: Fixture) -> Executable {
        let program = program.link_arg(self.witness());
        let program = match self {
            Self::Interpreter => program
                .link_args(["-Xlinker", "--dynamic-linker", "-Xlinker"])
                .link_arg(dist::interpreter()),
            Self::SystemHosted | Self::Hosted => program.needs(dist::capi()),
            Self::Rpath => program.link_args(["-Xlinker", "-rpath"]).link_args([
                "-Xlinker".as_ref(),
                dist::libgcc_dir(),
                "-Wl,--disable-new-dtags".as_ref(),
            ]),
            Self::SystemStatic | Self::Static => program.link_arg("-static"),
            Self::SystemStaticPie | Self::StaticPie => program.link_arg("-static-pie"),
            _ => program,
        };
        let program = match self {
            Self::Archive | Self::Static | Self::StaticPie => {
                program.link_arg(dist::static_unwinder())
            }
            _ => program,
        };
        self.adopt(program.build())
    }

    /// A program that has been linked for this deployment, and calls the witness.
    pub fn adopt(self, program: PathBuf) -> Executable {
        let run = match self {
            Self::LoaderCommand => {
                Run::new(Target::tested().system_library("ld-linux-x86-64.so.2")).arg(program)
            }
            _ => Run::new(program),
        };
        let run = run.timeout(Duration::from_secs(60));
        let run = match self {
            Self::LibraryPath | Self::LoaderCommand | Self::Interpreter | Self::Hosted => {
                run.env("LD_LIBRARY_PATH", dist::libgcc_dir())
            }
            Self::SystemNewest => run.env("LD_LIBRARY_PATH", tool::newest_gcc_runtime()),
            Self::Newest => run.env(
                "LD_LIBRARY_PATH",
                env::join_paths([dist::libgcc_dir(), &tool::newest_gcc_runtime()])
                    .expect("no path has a colon"),
            ),
            Self::Preload => run.env("LD_PRELOAD", dist::libgcc_s()),
            _ => run,
        };
        Executable { deployment: self, run }
    }
}

/// A linked program with its environment.
#[derive(Clone, Debug)]
pub struct Executable {
    deployment: Deployment,
    run: Run,
}

impl Executable {
    /// Sets environment variables that name files.
    pub fn with_files<'a>(mut self, files: impl IntoIterator<Item = (&'a str, PathBuf)>) -> Self {
        for (variable, file) in files {
            self.run = self.run.env(variable, file);
        }
        self
    }

    /// Sets an environment variable.
    #[must_use]
    pub fn env(self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        Self { run: self.run.env(variable, value), ..self }
    }

    /// What it prints. It is an error if it fails, or if it had the wrong unwinder.
    pub fn output(&self, args: &[&str]) -> Result<String, String> {
        let run = self.run.clone().args(args);
        let whose =
            if self.deployment == self.deployment.reference() { "system" } else { "underpin" };
        match run.try_outcome() {
            Ok(outcome) if outcome.status.success() && witnessed(&outcome, whose) => {
                Ok(outcome.stdout)
            }
            Ok(outcome) => Err(format!("{:?}, meant for {whose}: {outcome:?}", run.command())),
            Err(outcome) => Err(format!("{:?} timed out: {outcome:?}", run.command())),
        }
    }

    /// Checks that it prints what `reference` does, and that both succeed.
    pub fn agrees_with(&self, reference: &Self, args: &[&str]) -> Result<(), String> {
        let (expected, actual) = (reference.output(args)?, self.output(args)?);
        if expected == actual {
            return Ok(());
        }
        let same = expected.lines().zip(actual.lines()).take_while(|(a, b)| a == b).count();
        let from_there = |text: &str| {
            text.lines().skip(same.saturating_sub(3)).take(12).collect::<Vec<_>>().join("\n")
        };
        Err(format!(
            "{:?} differs at line {}\n--- system\n{}\n--- underpin\n{}",
            self.run.clone().args(args).command(),
            same + 1,
            from_there(&expected),
            from_there(&actual)
        ))
    }
}

/// Whether the witness named this unwinder: `system` or `underpin`.
pub fn witnessed(outcome: &Outcome, whose: &str) -> bool {
    outcome.stderr.lines().any(|line| line.strip_prefix("unwinder: ") == Some(whose))
}
