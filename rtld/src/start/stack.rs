//! The stack with which a System V kernel starts a process:
//! `argc, argv..., 0, envp..., 0, (kind, value)..., (0, 0)`.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;

use crate::state::Arguments;

/// The kind of an entry in the auxiliary vector, which is how a kernel describes a new process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Aux(pub usize);

impl Aux {
    /// `AT_PHDR`: where the program's program headers are.
    pub const PROGRAM_HEADERS: Self = Self(3);
    /// `AT_PHNUM`: how many there are.
    pub const PROGRAM_HEADER_COUNT: Self = Self(5);
    /// `AT_PAGESZ`: the size of a page.
    pub const PAGE_SIZE: Self = Self(6);
    /// `AT_BASE`: where the interpreter is.
    pub const INTERPRETER: Self = Self(7);
    /// `AT_ENTRY`: the program's entry point.
    pub const ENTRY: Self = Self(9);
    /// `AT_HWCAP`: what the processor can do.
    pub const HARDWARE_CAPABILITIES: Self = Self(16);
    /// `AT_HWCAP2`: more of the same.
    pub const HARDWARE_CAPABILITIES_2: Self = Self(26);
}

/// The arguments, environment and auxiliary vector of the process, before the program has them.
#[derive(Debug)]
pub struct Stack {
    start: *mut usize,
    /// The index of the auxiliary vector's first word.
    auxiliary: usize,
}

impl Stack {
    /// Takes charge of the stack whose `argc` is at `start`.
    ///
    /// # Safety
    ///
    /// `start` points to writable words laid out as above. Nothing else uses them while the result
    /// lives, and the strings stay unchanged for as long as those it returns are used.
    pub unsafe fn new(start: *mut usize) -> Self {
        let mut stack = Self { start, auxiliary: 0 };
        let environment = stack.environment_index();
        stack.auxiliary = environment + stack.list(environment).count() + 1;
        stack
    }

    /// The stack pointer with which the program will start.
    pub fn as_ptr(&self) -> *mut usize {
        self.start
    }

    /// `argv`.
    pub fn arguments(&self) -> impl Iterator<Item = &'static CStr> {
        self.strings(1)
    }

    /// `envp`.
    pub fn environment(&self) -> impl Iterator<Item = &'static CStr> {
        self.strings(self.environment_index())
    }

    /// The names and values of the environment's variables whose names start with `prefix`. It reads
    /// no further into the other entries than it must.
    pub fn variables(&self, prefix: &[u8]) -> impl Iterator<Item = (&'static [u8], &'static [u8])> {
        self.list(self.environment_index()).filter_map(move |entry| {
            let entry: *const u8 = ptr::with_exposed_provenance(entry);
            // SAFETY: it is a string, as for `strings`, and the comparison stops at its terminator.
            let entry = unsafe {
                let matches = |(at, &byte): (usize, &u8)| byte != 0 && entry.add(at).read() == byte;
                prefix.iter().enumerate().all(matches).then(|| CStr::from_ptr(entry.cast()))?
            };
            let mut halves = entry.to_bytes().splitn(2, |&byte| byte == b'=');
            halves.next().zip(halves.next())
        })
    }

    /// What initialisers and `main` receive.
    pub fn main_arguments(&self) -> Arguments {
        let list = |index| self.start.wrapping_add(index).cast_const().cast::<*const c_char>();
        let count = self.word(0) as c_int;
        Arguments { count, values: list(1), environment: list(self.environment_index()) }
    }

    /// The first entry of the auxiliary vector.
    pub fn auxiliary_vector(&self) -> *mut usize {
        self.start.wrapping_add(self.auxiliary)
    }

    /// The value of an entry of the auxiliary vector.
    pub fn auxiliary(&self, kind: Aux) -> Option<usize> {
        self.find(kind).map(|index| self.word(index + 1))
    }

    /// Changes an entry of the auxiliary vector, if there is one of that kind.
    pub fn set_auxiliary(&mut self, kind: Aux, value: usize) {
        if let Some(index) = self.find(kind) {
            self.set_word(index + 1, value);
        }
    }

    /// Takes the first argument away and returns it, as the shell's `shift` does.
    pub fn shift(&mut self) -> Option<&'static CStr> {
        let first = self.arguments().next()?;
        self.remove(1);
        self.set_word(0, self.word(0) - 1);
        Some(first)
    }

    /// Replaces `argv[0]`, if there is one.
    pub fn set_program_name(&mut self, name: &'static CStr) {
        if self.word(0) != 0 {
            self.set_word(1, name.as_ptr().expose_provenance());
        }
    }

    /// Removes the environment's entries, each `NAME=value`, that `keep` rejects.
    pub fn retain_environment(&mut self, mut keep: impl FnMut(&CStr) -> bool) {
        let mut index = self.environment_index();
        while let Some(entry) = { self.strings(index).next() } {
            if keep(entry) {
                index += 1;
            } else {
                self.remove(index);
            }
        }
    }

    fn environment_index(&self) -> usize {
        self.word(0) + 2
    }

    fn find(&self, kind: Aux) -> Option<usize> {
        self.entries().find(|&index| self.word(index) == kind.0)
    }

    /// The indices of the auxiliary vector's entries.
    fn entries(&self) -> impl Iterator<Item = usize> {
        (self.auxiliary..).step_by(2).take_while(|&index| self.word(index) != 0)
    }

    fn list(&self, from: usize) -> impl Iterator<Item = usize> {
        (from..).map(|index| self.word(index)).take_while(|&word| word != 0).fuse()
    }

    fn strings(&self, from: usize) -> impl Iterator<Item = &'static CStr> {
        // SAFETY: both lists hold strings, for whose lives the caller of `new` vouched.
        self.list(from)
            .map(|string| unsafe { CStr::from_ptr(ptr::with_exposed_provenance(string)) })
    }

    /// Moves everything after a word down over it. The start must stay where it is, aligned, and
    /// some runtimes find the auxiliary vector by walking past the environment.
    fn remove(&mut self, index: usize) {
        let terminator = self.auxiliary + 2 * self.entries().count();
        let count = terminator + 1 - index;
        // SAFETY: both runs of words end within the terminating entry.
        unsafe { self.start.add(index).copy_from(self.start.add(index + 1), count) };
        self.auxiliary -= 1;
    }

    fn word(&self, index: usize) -> usize {
        // SAFETY: every index in this module is found by following the layout.
        unsafe { self.start.add(index).read() }
    }

    fn set_word(&mut self, index: usize, value: usize) {
        // SAFETY: as for `word`.
        unsafe { self.start.add(index).write(value) }
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    #[test]
    fn edits_keep_the_three_lists_adjacent() {
        let [ld, program, a, b] =
            [c"ld.so", c"program", c"A=1", c"B=2"].map(|text| text.as_ptr().expose_provenance());
        let mut words = [2, ld, program, 0, a, b, a, 0, 6, 4096, 9, 1, 0, 0];
        // SAFETY: the words have the layout, and the strings are constants.
        let mut stack = unsafe { Stack::new(words.as_mut_ptr()) };
        assert_eq!(stack.shift(), Some(c"ld.so"));
        stack.retain_environment(|entry| entry != c"A=1");
        stack.set_auxiliary(Aux::ENTRY, 77);
        stack.set_auxiliary(Aux::INTERPRETER, 88);
        assert_eq!(stack.arguments().collect::<Vec<_>>(), [c"program"]);
        assert_eq!(stack.variables(b"B").collect::<Vec<_>>(), [(&b"B"[..], &b"2"[..])]);
        assert_eq!(stack.auxiliary(Aux::PAGE_SIZE), Some(4096));
        assert_eq!(stack.auxiliary(Aux::INTERPRETER), None);
        assert_eq!(words[..11], [1, program, 0, b, 0, 6, 4096, 9, 77, 0, 0]);
    }
}
