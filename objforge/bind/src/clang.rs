//! Finds clang, and runs it on the header followed by some source of ours.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use crate::error::printable;
use crate::{Bind, Error};

pub const VARIABLE: &str = "UNDERPIN_CLANG";

pub struct Clang {
    program: PathBuf,
    header: PathBuf,
    flags: Vec<OsString>,
}

impl Clang {
    /// The user's flags come after the `target`, so that they can replace it.
    pub fn new(bind: &Bind, target: Option<&str>) -> Result<Self, Error> {
        if bind.header.to_string_lossy().contains(['"', '\n', '\r']) {
            let cause = "C++ cannot include a path that has a quotation mark or a line break";
            return Err(Error::new(&bind.header, cause));
        }
        let named = bind.clang.clone().or_else(|| env::var_os(VARIABLE).map(PathBuf::from));
        let program = named.or_else(installed).ok_or_else(|| {
            let advice = format!("clang++ is not on PATH: install clang, or set {VARIABLE}");
            Error::new(&bind.header, advice)
        })?;
        let target = target.map(|target| format!("--target={target}").into());
        let flags = target.into_iter().chain(bind.flags.iter().cloned()).collect();
        Ok(Clang { program, header: bind.header.clone(), flags })
    }

    pub fn header(&self) -> &Path {
        &self.header
    }

    /// Compiles the header and then `source`, which may name private members.
    pub fn compile(&self, options: &[&str], source: &str) -> Result<String, Error> {
        let mut command = self.command(options);
        // The driver's own `-include` would take a precompiled header that lies beside this one.
        command.args(["-fno-access-control", "-Xclang", "-include", "-Xclang"]).arg(&self.header);
        self.run(command.arg("-xc++"), source)
    }

    /// Compiles LLVM's intermediate language.
    pub fn compile_ir(&self, options: &[&str], ir: &str) -> Result<String, Error> {
        self.run(self.command(options).arg("-xir"), ir)
    }

    /// Every file that the header is made of.
    pub fn headers(&self) -> Result<Vec<String>, Error> {
        let rule = self.compile(&["-M", "-MT", "headers"], "")?;
        let rule = rule.replace("\\\n", " ").replace("\\ ", "\0").replace("\\#", "#");
        let names = rule.split([' ', '\n']).filter(|name| !name.is_empty()).skip(1);
        Ok(names.map(|name| name.replace('\0', " ").replace("$$", "$")).collect())
    }

    fn command(&self, options: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--driver-mode=g++").args(&self.flags);
        command
            .args(["-w", "-Wfatal-errors", "-Qunused-arguments", "-fno-lto", "-o", "-"])
            .args(options);
        command
    }

    fn run(&self, command: &mut Command, input: &str) -> Result<String, Error> {
        let failed = |error| Error::new(&self.program, error);
        command.arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(failed)?;
        let mut stdin = child.stdin.take().expect("it was piped");
        let output = thread::scope(|scope| {
            // If clang stops reading, its status and messages say why.
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output()
        });
        let output = output.map_err(failed)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let messages = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = messages.lines().map(printable).collect();
        let program = printable(&self.program.to_string_lossy());
        Err(Error::new(&self.header, format!("{program} failed:\n{}", lines.join("\n"))))
    }
}

/// `clang++`, or else the newest `clang++-N`, which is all that Debian's versioned packages have.
fn installed() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let files = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
    let versions = files.filter_map(|file| {
        let version = match file.file_name().to_str()?.strip_prefix("clang++")? {
            "" => u32::MAX,
            suffix => suffix.strip_prefix('-')?.parse().ok()?,
        };
        Some((version, file.path())).filter(|(_, path)| path.is_file())
    });
    versions.min_by_key(|(version, _)| u32::MAX - version).map(|(_, path)| path)
}
