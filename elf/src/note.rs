//! Notes (gABI, "Note Section"), and the build-id among them.

use core::iter;

use object::elf;

use crate::error::Result;
use crate::header::{LE, Le};
use crate::span::Span;
use crate::{Class, Elf, Error, Part, SegmentKind};

/// A vendor's remark about an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note<'a> {
    /// The vendor, without the terminator: `GNU`, say.
    pub owner: &'a [u8],
    /// What the note is, in that vendor's numbering.
    pub kind: u32,
    /// Its contents.
    pub data: &'a [u8],
}

impl<'a> Elf<'a> {
    /// The notes of every note segment. A bad note ends its segment.
    pub fn notes(&self) -> impl Iterator<Item = Result<Note<'a>>> + use<'a> {
        let elf = *self;
        let segments = self.segments.iter().filter(|segment| segment.kind == SegmentKind::NOTE);
        segments.flat_map(move |segment| {
            notes_in(elf.span(Part::Notes, segment.vaddr, segment.file_size), segment.align)
        })
    }

    /// The linker's fingerprint of the object's contents, if it has one.
    pub fn build_id(&self) -> Result<Option<&'a [u8]>> {
        build_id_among(self.notes())
    }

    /// The value of a four-byte program property (Linux Extensions to gABI, "Program Property"),
    /// such as `GNU_PROPERTY_X86_ISA_1_NEEDED`. As in glibc, a damaged note counts as none.
    pub fn gnu_property(&self, kind: u32) -> Option<u32> {
        let is_it = |it: &Note<'_>| it.owner == b"GNU" && it.kind == elf::NT_GNU_PROPERTY_TYPE_0.0;
        let (mut words, _) = self.notes().flatten().find(is_it)?.data.as_chunks::<4>();
        // Each property is a kind, a size and a value, padded to the size of an address.
        let align = if self.segments.class() == Class::Elf32 { 4 } else { 8 };
        while let [found, size, rest @ ..] = words {
            let size = u64::from(u32::from_le_bytes(*size));
            if u32::from_le_bytes(*found) == kind {
                return rest.first().filter(|_| size == 4).copied().map(u32::from_le_bytes);
            }
            words = rest.get((size.next_multiple_of(align) / 4) as usize..)?;
        }
        None
    }
}

/// The notes of one segment or section, which has this alignment.
pub(crate) fn notes_in(
    contents: Result<Span<'_>>,
    align: u64,
) -> impl Iterator<Item = Result<Note<'_>>> {
    let (mut rest, align) = (Some(contents), if align == 8 { 8 } else { 4 });
    iter::from_fn(move || match rest.take()? {
        Err(error) => Some(Err(error)),
        Ok(notes) if notes.len() < size_of::<elf::NoteHeader32<Le>>() => None,
        Ok(notes) => Some(match first_note(notes, align) {
            None => Err(Error::Malformed(Part::Notes, "it runs past its segment")),
            Some((note, size)) => {
                rest = notes.skip(size).map(Ok);
                Ok(note)
            }
        }),
    })
}

pub(crate) fn build_id_among<'a>(
    notes: impl Iterator<Item = Result<Note<'a>>>,
) -> Result<Option<&'a [u8]>> {
    for note in notes {
        let note = note?;
        if note.owner == b"GNU" && note.kind == elf::NT_GNU_BUILD_ID.0 {
            return Ok(Some(note.data));
        }
    }
    Ok(None)
}

/// The note at the start of `notes`, and its padded size.
fn first_note(notes: Span<'_>, align: u64) -> Option<(Note<'_>, u64)> {
    // The header has 32-bit fields in both classes.
    let header: elf::NoteHeader32<Le> = notes.read(0)?;
    let owner_at = size_of_val(&header) as u64;
    let owner_len = u64::from(header.n_namesz.get(LE));
    let data_at = (owner_at + owner_len).next_multiple_of(align);
    let data_len = u64::from(header.n_descsz.get(LE));
    let owner = notes.range(owner_at, owner_len)?.bytes();
    let note = Note {
        owner: owner.strip_suffix(b"\0").unwrap_or(owner),
        kind: header.n_type.get(LE).0,
        data: notes.range(data_at, data_len)?.bytes(),
    };
    Some((note, (data_at + data_len).next_multiple_of(align)))
}
