//! The layout functions against the linker, which writes the program's offset into its code.

use underpin_elf::Elf;
use underpin_tls::layout::{StaticLayout, Variant};
use xtask::{Fixture, Run, fixture_path, paths};

#[test]
fn the_programs_block_is_where_the_linker_put_it() {
    let variant = if cfg!(target_arch = "x86_64") { Variant::X86 } else { Variant::AARCH64 };
    for (size, align) in [(1, 1), (5, 4), (17, 32), (100, 4096)] {
        let program = Fixture::program("local-exec").source(fixture_path!("local_exec.c"));
        let program = program.flags([format!("-DSIZE={size}"), format!("-DALIGN={align}")]).build();
        let template = Elf::parse(&paths::read(&program)).unwrap().tls_template().unwrap().unwrap();
        let offset = StaticLayout::new(variant).place(&template).unwrap();
        assert_eq!(Run::new(program).stdout(), format!("{offset}\n"), "{template:?}");
    }
}
