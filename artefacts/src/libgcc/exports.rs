//! What a library of the toolchain exports, and the version script that does the same.

use std::fs;
use std::path::Path;

use underpin_elf::{Binding, Elf, Machine, SymbolKind};

use super::{EXTENSIONS, UNWINDING};
use crate::error::{Error, Result};

const EXTENSIONS_VERSION: &str = "UNDERPIN_0.1";

pub(super) struct Exports {
    pub(super) machine: Machine,
    versions: Vec<String>,
    pub(super) symbols: Vec<Export>,
}

/// One version of one symbol.
pub(super) struct Export {
    pub(super) name: String,
    pub(super) version: String,
    /// Whether new programs link with this version. The others are there for old programs.
    pub(super) is_default: bool,
    pub(super) is_function: bool,
    pub(super) size: u64,
    /// Whether it comes from our crate, rather than from the compiler's archive.
    pub(super) is_ours: bool,
}

fn is_unwinding(name: &str) -> bool {
    UNWINDING.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == *pattern,
    })
}

impl Exports {
    pub(super) fn read(library: &Path) -> Result<Self> {
        let bytes = fs::read(library).map_err(Error::about(library))?;
        Self::parse(&bytes).map_err(Error::about(library))
    }

    fn parse(bytes: &[u8]) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let elf = Elf::parse(bytes)?;
        let dynamic = elf.dynamic()?.ok_or("it is not a shared library")?;
        let (table, version_table) = (dynamic.symbols()?, dynamic.versions()?);

        let mut versions = Vec::new();
        for version in version_table.defined() {
            versions.push(version?.name.to_str()?.to_owned());
        }
        let mut symbols = Vec::new();
        for (index, symbol) in dynamic.all_symbols()?.iter() {
            // The absolute symbols only repeat the names of the versions.
            if !symbol.is_defined() || symbol.is_absolute() || symbol.binding() == Binding::Local {
                continue;
            }
            let name = table.name(&symbol)?.to_str()?.to_owned();
            let version = table.version(index)?;
            let number = version.index().ok_or_else(|| format!("{name:?} has no version"))?;
            symbols.push(Export {
                is_ours: is_unwinding(&name),
                name,
                version: version_table.get(number)?.name.to_str()?.to_owned(),
                is_default: !version.is_hidden(),
                is_function: symbol.kind() != SymbolKind::Object,
                size: symbol.size(),
            });
        }
        // The library that the compiler finds may itself be ours.
        versions.retain(|version| version != EXTENSIONS_VERSION);
        symbols.retain(|symbol| symbol.version != EXTENSIONS_VERSION);
        Ok(Self { machine: elf.machine(), versions, symbols })
    }

    /// Lists a function of our own, in place of any that the toolchain has.
    pub(super) fn add_ours(&mut self, name: &str, version: &str) {
        let (name, version) = (name.to_owned(), version.to_owned());
        if !self.versions.contains(&version) {
            self.versions.push(version.clone());
        }
        self.symbols.retain(|symbol| symbol.name != name);
        let (is_default, is_function, is_ours) = (true, true, true);
        self.symbols.push(Export { name, version, is_default, is_function, size: 0, is_ours });
    }

    /// Defines every version and assigns the default ones. The thunks carry the others.
    pub(super) fn version_script(&self) -> String {
        let mut script = String::new();
        for version in &self.versions {
            script += &format!("{version} {{\n");
            for symbol in &self.symbols {
                if symbol.version == *version && symbol.is_default {
                    script += &format!("    {};\n", symbol.name);
                }
            }
            script += "};\n";
        }
        let extensions = EXTENSIONS.join("; ");
        script + &format!("{EXTENSIONS_VERSION} {{ global: {extensions}; local: *; }};\n")
    }
}
