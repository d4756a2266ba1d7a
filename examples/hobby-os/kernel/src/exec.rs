//! Starting the program, as the System V ABI describes it. This is all that a kernel must know
//! about dynamic linking: it loads the program and the interpreter that the program names, relocates
//! neither, tells the interpreter where the program is, and jumps to the interpreter.

use core::ffi::CStr;
use core::fmt;

use underpin_elf::{Elf, FileKind, Machine};

use crate::archive::Archive;
use crate::cpu::Thread;
use crate::memory::{Memory, PAGE};

const STACK_SIZE: usize = 256 << 10;

// The auxiliary vector's keys.
const AT_NULL: usize = 0;
const AT_PHDR: usize = 3;
const AT_PHNUM: usize = 5;
const AT_PAGESZ: usize = 6;
const AT_BASE: usize = 7;
const AT_ENTRY: usize = 9;

/// An ELF file in memory.
struct Image {
    /// What was added to its link-time addresses.
    bias: usize,
    entry: usize,
    program_headers: usize,
    program_header_count: usize,
    interpreter: Option<&'static CStr>,
}

/// Loads the program that is the first word of `command`, and returns its main thread.
pub fn load(
    command: &'static str,
    archive: &Archive,
    memory: &mut Memory,
) -> Result<Thread, Error> {
    let path = command.split_whitespace().next().unwrap_or_default();
    let program = load_image(path.as_bytes(), archive, memory)?;
    let interpreter = program.interpreter.map(|path| load_image(path.to_bytes(), archive, memory));
    let interpreter = interpreter.transpose()?;
    let auxiliary = [
        [AT_PHDR, program.program_headers],
        [AT_PHNUM, program.program_header_count],
        [AT_PAGESZ, PAGE],
        [AT_BASE, interpreter.as_ref().map_or(0, |interpreter| interpreter.bias)],
        [AT_ENTRY, program.entry],
        [AT_NULL, 0],
    ];
    let stack = build_stack(command, auxiliary.as_flattened(), memory).ok_or(Error::NoRoom)?;
    Ok(Thread::new(interpreter.unwrap_or(program).entry, stack))
}

fn load_image(path: &'static [u8], archive: &Archive, memory: &mut Memory) -> Result<Image, Error> {
    let file = archive.find(path).and_then(|file| archive.contents(file));
    let file = file.ok_or(Error::NotFound(path))?;
    let elf = Elf::parse(file)?;
    let (header, segments) = (elf.header()?, elf.segments());
    let extent = segments.extent().filter(|_| header.machine == Machine::NATIVE);
    let extent = extent.ok_or(Error::NotAProgram)?;
    let low = extent.start.0 as usize / PAGE * PAGE;
    let size = extent.end.0 as usize - low;
    let start = match header.kind {
        FileKind::Executable => memory.allocate_at(low, size),
        _ => memory.allocate(size),
    };
    let start = start.ok_or(Error::NoRoom)?;
    let pages = memory.bytes(start, size).ok_or(Error::NoRoom)?;
    pages.fill(0);
    for segment in segments.loads() {
        let bytes = elf.bytes(segment.vaddr, segment.file_size)?;
        pages[segment.vaddr.0 as usize - low..][..bytes.len()].copy_from_slice(bytes);
    }
    let bias = start.wrapping_sub(low);
    Ok(Image {
        bias,
        entry: header.entry.in_memory(bias),
        // Linkers put the headers at the start of the first segment.
        program_headers: start + header.program_headers()?.start as usize,
        program_header_count: segments.len(),
        interpreter: elf.interpreter()?,
    })
}

/// From the stack pointer up: `argc`, `argv` and a null, an empty environment's null, the auxiliary
/// vector, and the text of the arguments.
fn build_stack(command: &str, auxiliary: &[usize], memory: &mut Memory) -> Option<usize> {
    let count = command.split_whitespace().count();
    let mut text = memory.allocate(STACK_SIZE)? + STACK_SIZE - (command.len() + 1);
    let stack = (text - 8 * (count + 3 + auxiliary.len())) & !15;
    let mut put = |address, bytes: &[u8]| {
        memory.bytes(address, bytes.len()).map(|place| place.copy_from_slice(bytes))
    };
    put(stack, &count.to_le_bytes())?;
    for (index, argument) in command.split_whitespace().enumerate() {
        put(stack + 8 * (1 + index), &text.to_le_bytes())?;
        put(text, argument.as_bytes())?;
        put(text + argument.len(), &[0])?;
        text += argument.len() + 1;
    }
    for (index, word) in [0, 0].iter().chain(auxiliary).enumerate() {
        put(stack + 8 * (1 + count + index), &word.to_le_bytes())?;
    }
    Some(stack)
}

pub enum Error {
    NotFound(&'static [u8]),
    Malformed(underpin_elf::Error),
    NotAProgram,
    NoRoom,
}

impl From<underpin_elf::Error> for Error {
    fn from(error: underpin_elf::Error) -> Self {
        Self::Malformed(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound(path) => write!(f, "{} is not in the archive", path.escape_ascii()),
            Self::Malformed(error) => error.fmt(f),
            Self::NotAProgram => f.write_str("not an x86-64 program"),
            Self::NoRoom => f.write_str("it does not fit in user memory"),
        }
    }
}
