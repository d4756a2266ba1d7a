//! Builds `examples/hobby-os`, and boots it in QEMU.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use xtask::paths::Scratch;
use xtask::{Fixture, Run, tool};

use super::userland::Port;
use super::{Ended, System, Userland, example, rust};

/// The example's kernel and libraries.
pub struct HobbyOs {
    kernel: PathBuf,
    userland: Userland,
}

/// Built when it is first used.
pub static HOBBY_OS: LazyLock<HobbyOs> = LazyLock::new(|| {
    let userland = Userland::build(Port {
        glue: rust::of_example,
        ld_exports: example("glue/ld/exports.map"),
        os_header: example("libc/os"),
        system_calls: Vec::new(),
        interpreter: Some("/lib/ld.so"),
    });
    let port = userland.port();
    let kernel = port
        .bare(Fixture::program("kernel"))
        .link_args(["-static", "-Wl,--build-id=none,--no-warn-rwx-segments", "-T"])
        .link_args([example("kernel/kernel.ld"), rust::of_example("kernel")])
        .link_arg(port.libc_object("string.c"))
        .build();
    HobbyOs { kernel, userland }
});

impl HobbyOs {
    /// The program that runs the kit of checks.
    pub fn checks(&self) -> PathBuf {
        let program = self.userland.port().bare(Fixture::program("checks"));
        program.link_arg("-static").link_arg(rust::of_example("checks")).build()
    }

    /// Boots with `program` in `/bin` and `libraries` in `/lib`, and returns the serial output.
    pub fn boot(&self, program: &Path, arguments: &[&str], libraries: &[&Path]) -> String {
        let qemu = tool::require("qemu-system-x86_64", "qemu-system-x86");
        let root = Scratch::new("hobby-os");
        let in_folder = |folder: &str, file: &Path| {
            let path = Path::new(folder).join(file.file_name().expect("a file has a name"));
            root.copy(file, &path);
            path
        };
        let command = format!("/{} {}", in_folder("bin", program).display(), arguments.join(" "));
        let files = libraries.iter().map(|library| in_folder("lib", library));
        let tar = Run::host(tool::require("tar", "tar")).dir(&*root);
        tar.args(["--format=ustar", "-cf", "files.tar", "bin"]).args(files).stdout();
        root.copy(&self.kernel, "kernel");

        let qemu = Run::host(qemu)
            .args(["-nic", "none", "-display", "none", "-monitor", "none", "-serial", "stdio"])
            .args(["-no-reboot", "-m", "128M", "-device", "isa-debug-exit,iobase=0xf4"])
            .args(["-kernel", "kernel", "-initrd", "files.tar", "-append", &command]);
        let outcome = qemu.dir(&*root).timeout(Duration::from_secs(60)).outcome();
        // The exit device makes that status. A triple fault gives 0.
        let is_off = outcome.status.code() == Some(1) && outcome.stdout.contains("kernel: ");
        assert!(is_off, "the kernel did not power off: {outcome:?}");
        outcome.stdout
    }
}

impl System for &HobbyOs {
    fn userland(&self) -> &Userland {
        &self.userland
    }

    fn run(&self, program: &Path, arguments: &[&str], libraries: &[PathBuf]) -> Ended {
        let all = libraries.iter().map(PathBuf::as_path).chain(self.userland.libraries());
        let serial = self.boot(program, arguments, &all.collect::<Vec<_>>());
        let ended = serial.rsplit_once("kernel: exit status ").and_then(|(output, status)| {
            Some(Ended { output: output.to_owned(), status: status.trim_end().parse().ok()? })
        });
        ended.unwrap_or_else(|| panic!("{} did not exit:\n{serial}", program.display()))
    }
}
