//! Lets a link name the static unwinder twice, as build systems do with libraries.
//!
//! A linker keeps only the first COMDAT group of each name (gABI, "Section Groups"). No tool moves
//! sections into a group, so the object is linked with an empty one, and that is filled in here.

use std::fs;
use std::path::Path;

use underpin_elf::Elf;

use crate::error::{Error, Result};

/// Assembly for the group.
pub(crate) const GROUP: &str = r#"
.section .note.GNU-stack, "", %progbits
.section .rodata.underpin_unwind, "aGR", %progbits, underpin_unwind, comdat
"#;

/// The sections that are its members. Linkers drop what `.eh_frame` says of a group that they drop.
const MEMBERS: [&str; 6] = [".text", ".rodata", ".data", ".bss", ".init_array", ".note.stapsdt"];

/// Offsets in a 64-bit ELF header and section header, and the size of the second.
const E_SHOFF: usize = 40;
const SH_FLAGS: usize = 8;
const SH_OFFSET: usize = 24;
const SH_SIZE: usize = 32;
const SECTION_HEADER_SIZE: usize = 64;

const GRP_COMDAT: u32 = 1;
const SHF_GROUP: u64 = 0x200;

pub(crate) fn fill_group(object: &Path) -> Result<()> {
    let mut bytes = fs::read(object).map_err(Error::about(object))?;
    let (group, members) = find_sections(&bytes).map_err(Error::about(object))?;

    let (start, size) = (bytes.len().next_multiple_of(4), 4 * (1 + members.len()));
    bytes.resize(start, 0);
    bytes.extend([GRP_COMDAT].iter().chain(&members).flat_map(|word| word.to_le_bytes()));

    let table = u64::from_le_bytes(*word(&mut bytes, E_SHOFF)) as usize;
    let mut change = |section: u32, field: usize, new: &dyn Fn(u64) -> u64| {
        let place = word(&mut bytes, table + section as usize * SECTION_HEADER_SIZE + field);
        *place = new(u64::from_le_bytes(*place)).to_le_bytes();
    };
    change(group, SH_OFFSET, &|_| start as u64);
    change(group, SH_SIZE, &|_| size as u64);
    for member in members {
        change(member, SH_FLAGS, &|flags| flags | SHF_GROUP);
    }
    fs::write(object, bytes).map_err(Error::about(object))
}

/// The numbers of the group's own section and of those that belong in it.
fn find_sections(bytes: &[u8]) -> std::result::Result<(u32, Vec<u32>), Box<dyn std::error::Error>> {
    let (mut group, mut members) = (None, Vec::new());
    for (number, section) in (1..).zip(Elf::parse(bytes)?.sections()?.iter()) {
        let name = section?.name.to_str()?;
        if name == ".group" {
            group = Some(number);
        } else if MEMBERS.iter().any(|kind| name.trim_start_matches(".rela").starts_with(kind)) {
            members.push(number);
        }
    }
    Ok((group.ok_or("the linker dropped its section group")?, members))
}

fn word(bytes: &mut [u8], offset: usize) -> &mut [u8; 8] {
    bytes[offset..].first_chunk_mut().expect("the headers have been parsed")
}
