//! A copy of the initial stack, `argc, argv..., 0, envp..., 0, (kind, value)..., (0, 0)`, that can
//! be edited and written back.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::ptr;

use underpin_rtld::start::Aux;

#[derive(Clone)]
pub struct Start {
    arguments: Vec<&'static CStr>,
    pub environment: Vec<&'static CStr>,
    pub auxiliary: Vec<[usize; 2]>,
    /// The address just after the auxiliary vector. The strings lie above it.
    end: usize,
}

impl Start {
    /// Reads from `argv` and `envp`. A loader that was run as a command may have left no `argc`
    /// before them.
    ///
    /// # Safety
    ///
    /// Both are on the initial stack, and there is one thread.
    pub unsafe fn read([arguments, environment]: [*const *const c_char; 2]) -> Self {
        // SAFETY: by the contract. Reading stops at each list's terminator.
        unsafe {
            let variables: Vec<_> = strings(environment).collect();
            let vector = environment.add(variables.len() + 1).cast::<[usize; 2]>();
            let entries = (0..).map(|index| vector.add(index).read());
            let auxiliary: Vec<_> = entries.take_while(|&[kind, _]| kind != 0).collect();
            let end = vector.add(auxiliary.len() + 1).expose_provenance();
            Self { arguments: strings(arguments).collect(), environment: variables, auxiliary, end }
        }
    }

    /// Writes the lists back so that they end where they did, and returns the new stack pointer.
    ///
    /// # Safety
    ///
    /// No loader that has read the stack runs again. The lists have grown by a few words at most,
    /// which then cover the outermost frames of that loader.
    pub unsafe fn write(&self) -> *mut usize {
        let (arguments, environment) = (list(&self.arguments), list(&self.environment));
        let count = [self.arguments.len()];
        let words = [&count, &*arguments, &environment, self.auxiliary.as_flattened(), &[0, 0]];
        let words = words.concat();
        let start = ptr::with_exposed_provenance_mut((self.end - size_of_val(&*words)) & !15);
        // SAFETY: by the contract.
        unsafe { ptr::copy_nonoverlapping(words.as_ptr(), start, words.len()) };
        start
    }

    /// `argv[0]`.
    pub fn name(&self) -> &[u8] {
        self.arguments.first().map_or(b"", |name| name.to_bytes())
    }

    pub fn auxiliary(&self, kind: Aux) -> Option<usize> {
        self.auxiliary.iter().find(|entry| entry[0] == kind.0).map(|entry| entry[1])
    }

    /// Sets `AT_BASE`.
    pub fn set_loader(&mut self, base: usize) {
        for entry in self.auxiliary.iter_mut().filter(|entry| entry[0] == Aux::INTERPRETER.0) {
            entry[1] = base;
        }
    }

    /// The index of a variable's entry. Of several, glibc's loader obeys the last.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.environment.iter().rposition(|entry| value_of(entry, name).is_some())
    }

    pub fn variable(&self, name: &str) -> Option<&'static [u8]> {
        value_of(self.environment[self.position(name)?], name)
    }

    /// Replaces each entry of the environment that lies in `memory` with a copy.
    pub fn move_variables_out_of(&mut self, memory: Range<usize>) {
        for entry in self.environment.iter_mut().filter(|it| memory.contains(&it.as_ptr().addr())) {
            *entry = string(&[entry.to_bytes()]);
        }
    }
}

/// # Safety
///
/// `list` is a list of strings with a terminator, and they stay for good.
pub unsafe fn strings(list: *const *const c_char) -> impl Iterator<Item = &'static CStr> {
    // SAFETY: by the contract. Reading stops at the terminator.
    (0..)
        .map_while(move |index| unsafe {
            Some(list.add(index).read()).filter(|it| !it.is_null()).map(|it| CStr::from_ptr(it))
        })
        .fuse()
}

/// The strings' addresses, and a terminator.
pub fn list(strings: &[&CStr]) -> Vec<usize> {
    strings.iter().map(|string| string.as_ptr().expose_provenance()).chain([0]).collect()
}

/// The value in `entry`, if that is `name=value`.
pub fn value_of<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// The parts, joined into a C string that is never freed.
pub fn string(parts: &[&[u8]]) -> &'static CStr {
    let bytes = Box::leak([&parts.concat(), &b"\0"[..]].concat().into_boxed_slice());
    CStr::from_bytes_until_nul(bytes).unwrap_or_default()
}
