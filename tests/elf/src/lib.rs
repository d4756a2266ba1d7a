//! A walk over everything that the ELF model can read, for its property test and its fuzz target.

use std::hint::black_box;

use underpin_elf::{Dynamic, Elf, Error, Name, Symbols, Wanted};

/// Reads every table of `bytes`, going on past errors, and returns those errors.
pub fn read_everything(bytes: &[u8]) -> Vec<Error> {
    let mut errors = Errors(Vec::new());
    if let Some(elf) = errors.keep(Elf::parse(bytes)) {
        errors.keep(elf.header());
        errors.keep(elf.interpreter());
        errors.keep(elf.tls_template());
        errors.keep(elf.eh_frame_hdr());
        errors.keep(elf.build_id());
        errors.all(elf.notes());
        black_box(elf.segments().extent());
        if let Some(sections) = errors.keep(elf.sections()) {
            errors.all(sections.iter());
            errors.keep(sections.debug_link());
            errors.keep(sections.build_id());
            if let Some(Some(symbols)) = errors.keep(sections.symbols()) {
                errors.names(&symbols);
            }
        }
        if let Some(Some(dynamic)) = errors.keep(elf.dynamic()) {
            errors.dynamic(&dynamic);
        }
    }
    errors.0
}

struct Errors(Vec<Error>);

impl Errors {
    fn keep<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        black_box(result).map_err(|error| self.0.push(error)).ok()
    }

    fn all<T>(&mut self, results: impl Iterator<Item = Result<T, Error>>) {
        self.0.extend(results.filter_map(Result::err));
    }

    fn names(&mut self, symbols: &Symbols<'_>) {
        self.all(symbols.iter().map(|(_, symbol)| symbols.name(&symbol)));
    }

    fn dynamic(&mut self, dynamic: &Dynamic<'_>) {
        black_box((dynamic.flags(), dynamic.init(), dynamic.fini(), dynamic.debug_slot()));
        self.all(dynamic.needed());
        self.all([dynamic.soname(), dynamic.rpath(), dynamic.runpath()].into_iter());
        self.all([dynamic.preinit_array(), dynamic.init_array(), dynamic.fini_array()].into_iter());
        for table in [dynamic.relocations(), dynamic.plt_relocations()] {
            black_box(self.keep(table).map(Vec::from_iter));
        }
        black_box(self.keep(dynamic.relative_addresses()).map(Iterator::count));
        if let Some(versions) = self.keep(dynamic.versions()) {
            self.all(versions.defined().chain(versions.needed()));
        }
        let (index, all) = (self.keep(dynamic.symbols()), self.keep(dynamic.all_symbols()));
        let Some((index, all)) = index.zip(all) else { return };
        for (number, symbol) in all.iter() {
            self.keep(index.version(number));
            let Some(name) = self.keep(all.name(&symbol)) else { continue };
            for wanted in [Wanted::Default, Wanted::Oldest, Wanted::Version(c"V1")] {
                black_box(index.find(&Name::new(name.to_bytes()), wanted));
            }
        }
    }
}
