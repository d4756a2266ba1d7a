//! A stand-in for glibc 2.17 to link against, so that the unwinder runs on that and all that is later.
//!
//! The linker binds an import to the newest version that the C library has, and even a weak import
//! then makes a hard need for that version. A weak import that the stand-in lacks gets no version, and
//! binds to whatever the running glibc has. Any other import that it lacks fails the link.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::exports::Exports;
use crate::Builder;
use crate::builder::run;
use crate::error::Result;

const SONAME: &str = "libc.so.6";
const OLDEST: [u32; 2] = [2, 17];

impl Builder {
    pub(super) fn old_libc(&self) -> Result<PathBuf> {
        let libc = Exports::read(&self.toolchain_file(SONAME)?)?;
        // Until 2.34 the thread functions were in libpthread, which a program need not have.
        let functions =
            libc.symbols.iter().filter(|it| it.is_function && !it.name.contains("pthread_"));
        let mut dated: Vec<_> =
            functions.filter_map(|it| Some((release(&it.version)?, it))).collect();
        dated.retain(|(release, _)| release[..] <= OLDEST[..]);
        dated.sort_by(|a, b| a.0.cmp(&b.0));
        let newest: BTreeMap<_, _> = dated.iter().map(|(_, it)| (&it.name, &it.version)).collect();

        let (mut text, mut versions) = (String::new(), BTreeMap::<_, String>::new());
        for (name, version) in newest {
            text += &format!(".globl {name}\n.type {name}, %function\n{name}: nop\n");
            *versions.entry(version).or_default() += &format!("{name}; ");
        }
        let script: String =
            versions.iter().map(|(version, names)| format!("{version} {{ {names}}};\n")).collect();

        let (mut cc, library) = (self.cc(), self.scratch("old_libc.so"));
        cc.args(["-shared", "-nostdlib", "-o"]).arg(&library).arg(format!("-Wl,-soname,{SONAME}"));
        cc.args(["-Wl,-z,noexecstack", "-Xlinker", "--version-script", "-Xlinker"]);
        cc.arg(self.write_scratch("old_libc.map", &script)?);
        run(cc.arg(self.write_scratch("old_libc.s", &text)?))?;
        Ok(library)
    }
}

/// The numbers of a version such as `GLIBC_2.2.5`.
fn release(version: &str) -> Option<Vec<u32>> {
    version.strip_prefix("GLIBC_")?.split('.').map(|number| number.parse().ok()).collect()
}
