//! The file that an inspector explains, with the names from its separate debug file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use underpin_elf::{Elf, Sections, Symbols};

use super::{Cause, warning};
use crate::failure::{Failure, Result, text};
use crate::input::Input;

/// Where to find the names that were stripped from a file.
#[derive(clap::Args)]
pub struct DebugOptions {
    /// The folder of separate debug files
    #[arg(long, value_name = "FOLDER", default_value = "/usr/lib/debug")]
    debug_dir: PathBuf,
}

pub struct Subject<'a> {
    pub elf: Elf<'a>,
    path: &'a Path,
    debug_file: Option<Input>,
}

impl<'a> Subject<'a> {
    pub fn new(input: &'a Input, options: &DebugOptions) -> Result<Self> {
        let elf = super::linked(input)?;
        let mut subject = Self { elf, path: &input.path, debug_file: None };
        if subject.symbols().is_none() {
            subject.debug_file = subject.find_debug_file(&options.debug_dir);
        }
        Ok(subject)
    }

    /// The full symbol table: the file's own, or else its debug file's.
    pub fn symbols(&self) -> Option<Symbols<'_>> {
        let sections = match &self.debug_file {
            Some(file) => Sections::parse(file.bytes()),
            None => self.elf.sections(),
        };
        sections.ok()?.symbols().ok()?
    }

    pub fn failure(&self, cause: impl Into<Cause>) -> Failure {
        Failure::new(self.path, cause.into())
    }

    /// Looks where GDB's manual says, under "Debugging Information in Separate Files".
    fn find_debug_file(&self, root: &Path) -> Option<Input> {
        let id = self.elf.build_id().ok().flatten().filter(|id| id.len() > 1);
        let link = self.elf.sections().and_then(|sections| sections.debug_link()).unwrap_or(None);
        let mut places = Vec::from_iter(id.map(|id| {
            let digits: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
            root.join(format!(".build-id/{}/{}.debug", &digits[..2], &digits[2..]))
        }));
        let real = self.path.canonicalize().unwrap_or_default();
        let name = link.and_then(|it| Path::new(OsStr::from_bytes(it.name.to_bytes())).file_name());
        if let (Some(name), Some(folder)) = (name, real.parent()) {
            let under_root = root.join(folder.strip_prefix("/").unwrap_or(folder));
            places.extend([folder, &folder.join(".debug"), &under_root].map(|it| it.join(name)));
        }
        let open = |path: &Path| {
            let file = Input::open(path).map_err(|failure| failure.message)?;
            match check_debug_file(file.bytes(), id, link.map(|link| link.checksum)) {
                Ok(()) => Ok(file),
                Err(cause) => Err(format!("{}: {cause}", text(&path))),
            }
        };
        let ignore = |why: &String| {
            warning::print(Failure::new(self.path, format!("ignoring the debug file {why}")));
        };
        let mut places = places.iter().filter(|path| path.is_file() && **path != real);
        places.find_map(|path| open(path).inspect_err(ignore).ok())
    }
}

/// Names from another build would be wrong names.
fn check_debug_file(
    bytes: &[u8],
    build_id: Option<&[u8]>,
    checksum: Option<u32>,
) -> std::result::Result<(), Cause> {
    let sections = Sections::parse(bytes)?;
    let is_of_this_build = match (build_id, sections.build_id()?) {
        (Some(wanted), Some(found)) => wanted == found,
        _ => checksum == Some(crc32fast::hash(bytes)),
    };
    if !is_of_this_build {
        return Err("it is of another build".into());
    }
    sections.symbols()?.map(drop).ok_or("it has no symbol table".into())
}
