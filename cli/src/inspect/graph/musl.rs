//! Where musl's loader looks for a library. It has no cache, tries `LD_LIBRARY_PATH` first, and
//! treats `DT_RUNPATH` as `DT_RPATH`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use underpin_elf::Machine;
use underpin_rtld::search::Reason;

/// The architecture, as in the name of the loader.
pub fn architecture(machine: Machine) -> String {
    if machine == Machine::X86_64 { "x86_64".into() } else { machine.to_string() }
}

/// musl is one file, which is also its loader. It answers to the names of glibc's several.
pub fn is_part_of_libc(name: &[u8]) -> bool {
    let parts = ["libc.", "libpthread.", "librt.", "libm.", "libdl.", "libutil.", "libxnet."];
    parts.iter().any(|part| name.starts_with(part.as_bytes()))
}

/// The folders in a list such as `LD_LIBRARY_PATH`.
pub fn folders(list: &[u8]) -> impl Iterator<Item = PathBuf> {
    let folders = list.split(|byte| b":\n".contains(byte)).filter(|folder| !folder.is_empty());
    folders.map(|folder| OsStr::from_bytes(folder).into())
}

/// The folders that a module in `origin` lists. Any token but `$ORIGIN` voids the whole list.
pub fn own_folders(list: &[u8], origin: &[u8]) -> Vec<PathBuf> {
    let mut pieces = list.split(|&byte| byte == b'$');
    let mut expanded = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        match piece.strip_prefix(b"ORIGIN").or(piece.strip_prefix(b"{ORIGIN}")) {
            Some(rest) => expanded.extend([origin, rest].concat()),
            None => return Vec::new(),
        }
    }
    folders(&expanded).collect()
}

/// Where `loader` looks last: what `../etc/ld-musl-ARCH.path` lists, or else three usual folders.
pub fn system_folders(loader: &Path, machine: Machine) -> Vec<(PathBuf, Reason)> {
    let prefix = loader.ancestors().nth(2).filter(|_| loader.is_absolute());
    let file = format!("etc/ld-musl-{}.path", architecture(machine));
    let list = fs::read(prefix.unwrap_or("/".as_ref()).join(file));
    let list = list.unwrap_or_else(|_| b"/lib:/usr/local/lib:/usr/lib".into());
    folders(&list).map(|folder| (folder, Reason::System)).collect()
}
