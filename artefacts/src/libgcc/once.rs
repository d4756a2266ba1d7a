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
const MEMBERS: [&str; 9] = [
    ".text",
    ".rodata",
    ".data",
    ".bss",
    ".srodata",
    ".sdata",
    ".sbss",
    ".init_array",
    ".note.stapsdt",
];

const GRP_COMDAT: u32 = 1;
const SHF_GROUP: u64 = 0x200;

pub(crate) fn fill_group(object: &Path) -> Result<()> {
    let mut bytes = fs::read(object).map_err(Error::about(object))?;
    let (group, members) = find_sections(&bytes).map_err(Error::about(object))?;
    let word = Elf::parse(&bytes).map_err(Error::about(object))?.class().word_size();

    let (start, size) = (bytes.len().next_multiple_of(4), 4 * (1 + members.len()));
    bytes.resize(start, 0);
    bytes.extend([GRP_COMDAT].iter().chain(&members).flat_map(|word| word.to_le_bytes()));

    // Offsets in the ELF header and in a section header, and the size of the second.
    let (e_shoff, sh_flags, sh_offset, sh_size) = (24 + 2 * word, 8, 8 + 2 * word, 8 + 3 * word);
    let (table, header_size) = (read(&bytes[e_shoff..][..word]) as usize, 16 + 6 * word);
    let mut change = |section: u32, field: usize, new: &dyn Fn(u64) -> u64| {
        let place = &mut bytes[table + section as usize * header_size + field..][..word];
        place.copy_from_slice(&new(read(place)).to_le_bytes()[..word]);
    };
    change(group, sh_offset, &|_| start as u64);
    change(group, sh_size, &|_| size as u64);
    for member in members {
        change(member, sh_flags, &|flags| flags | SHF_GROUP);
    }
    fs::write(object, bytes).map_err(Error::about(object))
}

/// The numbers of the group's own section and of those that belong in it.
fn find_sections(bytes: &[u8]) -> std::result::Result<(u32, Vec<u32>), Box<dyn std::error::Error>> {
    let (mut group, mut members) = (None, Vec::new());
    for (number, section) in (1..).zip(Elf::parse(bytes)?.sections()?.iter()) {
        let name = section?.name.to_str()?;
        let target = name.strip_prefix(".rela").or(name.strip_prefix(".rel")).unwrap_or(name);
        if name == ".group" {
            group = Some(number);
        } else if MEMBERS.iter().any(|kind| target.starts_with(kind)) {
            members.push(number);
        }
    }
    Ok((group.ok_or("the linker dropped its section group")?, members))
}

fn read(word: &[u8]) -> u64 {
    word.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}
