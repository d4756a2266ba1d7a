//! Files from Debian that this machine's apt is not set up to fetch.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::paths::Scratch;
use crate::{Run, tool};

/// How long a download may take.
pub const DOWNLOAD: Duration = Duration::from_secs(600);

/// Runs the apt `command` on one `kind` of archive (`deb` or `deb-src`) of a `release`, at the mirror
/// that this machine uses. apt keeps its state in `folder`, so the machine's packages are not
/// touched. Returns the downloaded file whose name has `part`.
pub fn fetch(
    folder: &Scratch,
    (kind, release): (&str, &str),
    command: &[&str],
    part: &str,
) -> PathBuf {
    let apt = Run::host(tool::require("apt-get", "apt")).timeout(DOWNLOAD).dir(&**folder);
    let mirrors =
        apt.clone().args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]).stdout();
    let mirror = mirrors.lines().next().expect("no Debian mirror is known: run apt-get update");
    let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
    tool::require_file(keys, "debian-archive-keyring");

    let source =
        format!("{kind} [signed-by={keys} target=Packages,Sources] {mirror} {release} main");
    fs::create_dir_all(folder.join("lists/partial")).expect("the scratch folder is writable");
    let settings = [
        format!("Dir::Etc::SourceList={}", folder.write("sources.list", source).display()),
        format!("Dir::State::Lists={}", folder.join("lists").display()),
        format!("Dir::Cache={}", folder.display()),
        "Dir::Etc::SourceParts=-".to_owned(),
        "Dir::State::Status=/dev/null".to_owned(),
    ];
    let apt = apt.args(settings.iter().flat_map(|setting| ["-o", setting]));
    apt.clone().arg("update").stdout();
    apt.args(command).stdout();
    let mut files = fs::read_dir(&**folder).expect("it exists").flatten().map(|file| file.path());
    let is_it = |file: &PathBuf| {
        file.to_string_lossy().contains(part) && !file.to_string_lossy().ends_with(".asc")
    };
    files.find(is_it).unwrap_or_else(|| panic!("apt fetched no file with {part} in its name"))
}

/// The upstream source in a source package of a `release`, unpacked under `target/`.
pub fn source(release: &str, package: &str) -> PathBuf {
    tool::prepared(&format!("{package}-{release}-source"), |folder| {
        let (downloads, get) = (Scratch::new("apt"), ["source", "--download-only", package]);
        let archive = fetch(&downloads, ("deb-src", release), &get, ".orig.tar");
        Run::host("tar").args(["--strip-components=1", "-xf"]).arg(archive).dir(folder).stdout();
    })
}
