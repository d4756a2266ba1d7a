//! The hobby OS's userland on Linux's system calls, for the architecture under test.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use xtask::paths::Scratch;
use xtask::{Fixture, Run, Target, fixture_path};

use super::userland::Port;
use super::{Ended, System, Userland, rust};

static USERLAND: LazyLock<Userland> = LazyLock::new(|| {
    let mut port = Port {
        glue: |name| rust::of_bare_linux(&name.replace('-', "_")),
        ld_exports: fixture_path!("linux/exports.map"),
        os_header: fixture_path!("linux"),
        system_calls: Vec::new(),
        interpreter: None,
    };
    let system_calls = port.bare(Fixture::object()).flags(["-fPIC", "-ffreestanding"]);
    port.system_calls.push(system_calls.source(fixture_path!("linux/linux.c")).build());
    Userland::build(port)
});

/// One way to set the platform up.
#[derive(Clone, Copy, Debug)]
pub struct Linux {
    /// The size of a page. Only the emulator can give more than 4 KiB.
    pub page_size: usize,
    /// Whether files are mapped or copied.
    pub maps: bool,
    /// Which call to the platform fails, counting from 1.
    pub failing_call: Option<usize>,
    /// Whether a large allocation raises a signal.
    pub signals: bool,
    /// One more folder for `ld.so` to search.
    pub library_path: Option<&'static Path>,
}

impl Linux {
    /// The simplest way.
    pub const PLAIN: Self = Self {
        page_size: 4096,
        maps: false,
        failing_call: None,
        signals: false,
        library_path: None,
    };

    /// Copying and mapping, with each page size of the architecture.
    pub fn all() -> impl Iterator<Item = Self> {
        let sizes: &[usize] = match Target::tested() {
            Target::Aarch64 => &[4 << 10, 16 << 10, 64 << 10],
            _ => &[4 << 10],
        };
        let both = |&page_size| [false, true].map(|maps| Self { page_size, maps, ..Self::PLAIN });
        sizes.iter().flat_map(both)
    }

    /// The program that runs the kit of checks.
    pub fn checks() -> PathBuf {
        let port = USERLAND.port();
        let program = port.bare(Fixture::program("checks")).source(fixture_path!("linux/checks.c"));
        let program = program.link_arg("-static").link_arg(rust::of_bare_linux("checks"));
        program.link_args(&port.system_calls).build()
    }
}

impl System for Linux {
    fn userland(&self) -> &Userland {
        &USERLAND
    }

    fn run(&self, program: &Path, arguments: &[&str], libraries: &[PathBuf]) -> Ended {
        let folder = Scratch::new("bare");
        let link = |file: &Path| {
            let link = folder.join(file.file_name().expect("a file has a name"));
            std::os::unix::fs::symlink(file, &link).expect("each name is used once");
            link
        };
        for library in libraries.iter().map(PathBuf::as_path).chain(USERLAND.libraries()) {
            link(library);
        }
        let mut run = match Target::tested().emulator() {
            Some([qemu, ..]) => {
                Run::host(qemu).arg("-p").arg(self.page_size.to_string()).arg(link(program))
            }
            None => Run::host(link(program)),
        };
        if self.maps {
            run = run.env("MAP", "1");
        }
        if self.signals {
            run = run.env("SIGNAL", "1");
        }
        if let Some(n) = self.failing_call {
            run = run.env("FAIL", n.to_string());
        }
        if let Some(folder) = self.library_path {
            run = run.env("LIBRARY_PATH", folder);
        }
        let outcome = run.args(arguments).dir(&*folder).timeout(Duration::from_secs(60)).outcome();
        let status = outcome.status.code();
        let status = status.unwrap_or_else(|| panic!("{program:?} on {self:?}: {outcome:?}"));
        Ended { output: outcome.stdout, status }
    }
}
