//! `GLIBC_TUNABLES` and the `MALLOC_*` variables.
//!
//! glibc's loader parses them into a table, from which libc reads. The table is not exported, but
//! each entry holds its own name, and one whose contents are known gives the layout away.

use core::ffi::CStr;
use core::{ptr, slice};

use underpin_elf::SegmentKind;
use underpin_rtld::Object;
use underpin_rtld::glibc::{Memory, Mismatch};
use underpin_rtld::start::Stack;

use super::stacks::Policy;

pub const HWCAPS: &[u8] = b"glibc.cpu.hwcaps";
const PREFIX: &[u8] = b"glibc.";
/// The known entry: its name, its greatest value and its variable.
const KNOWN: (&[u8], u64, &[u8]) = (b"glibc.malloc.perturb\0", 255, b"MALLOC_PERTURB_\0");
const SIGNED: u32 = 0;
const STRING: u32 = 3;

/// The table, and the offsets of the fields in an entry.
struct Table {
    memory: Memory,
    stride: usize,
    /// The type, which the least and the greatest value follow.
    kind: usize,
    value: usize,
    is_set: usize,
    variable: usize,
}

/// What the tunables ask of the loader itself.
#[derive(Clone, Copy, Default)]
pub struct Wishes {
    /// More bytes of static TLS.
    pub extra_tls: usize,
    pub no_rseq: bool,
    pub executable_stacks: Policy,
    pub shadow_stack: bool,
    /// To treat the process as a privileged one.
    pub secure: bool,
}

/// The names and values in `GLIBC_TUNABLES`.
pub fn settings(stack: &Stack) -> impl Iterator<Item = (&'static [u8], &'static [u8])> {
    let lists = stack.variables(b"GLIBC_TUNABLES=");
    lists.flat_map(|(_, list)| list.split(|&byte| byte == b':')).filter_map(|setting| {
        let mut halves = setting.splitn(2, |&byte| byte == b'=');
        halves.next().zip(halves.next())
    })
}

/// Applies what the environment sets.
///
/// # Safety
///
/// `helper` is glibc's loader, and not yet relocated.
pub unsafe fn apply(helper: &Object, stack: &Stack) -> Result<Wishes, Mismatch> {
    let aliases = || stack.variables(b"MALLOC_");
    if aliases().next().is_none() && settings(stack).next().is_none() {
        return Ok(Wishes::default());
    }
    let table = Table::find(helper).ok_or(Mismatch::Field("the table of tunables"))?;
    // `GLIBC_TUNABLES` comes last, because it wins.
    let aliases = aliases().map(|alias| (table.variable, alias));
    let mut wishes = Wishes::default();
    for (field, (name, value)) in aliases.chain(settings(stack).map(|setting| (0, setting))) {
        // SAFETY: the entry is in RELRO, which is still writable.
        if !table.named(field, name).is_some_and(|entry| unsafe { table.set(entry, value) }) {
            continue;
        }
        match (name, number(value)) {
            (b"glibc.rtld.optional_static_tls", Some(bytes)) => wishes.extra_tls = bytes as usize,
            (b"glibc.pthread.rseq", Some(on)) => wishes.no_rseq = on == 0,
            (b"glibc.rtld.execstack", Some(0)) => wishes.executable_stacks = Policy::Never,
            (b"glibc.rtld.execstack", Some(1)) => wishes.executable_stacks = Policy::OnRequest,
            (b"glibc.rtld.execstack", Some(2)) => wishes.executable_stacks = Policy::Always,
            (b"glibc.rtld.enable_secure", Some(on)) => wishes.secure = on != 0,
            (HWCAPS, _) => {
                wishes.shadow_stack = value.split(|&byte| byte == b',').any(|it| it == b"SHSTK");
            }
            _ => {}
        }
    }
    Ok(wishes)
}

impl Table {
    fn find(helper: &Object) -> Option<Self> {
        let relro = helper.program_headers().find(SegmentKind::RELRO)?;
        // SAFETY: there is one thread, and it writes nothing until the bytes have been searched.
        let bytes = unsafe { helper.image() }.bytes(relro.vaddr, relro.mem_size).ok()?;
        let has =
            |at: usize, text: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(text));
        let known = (0..bytes.len()).step_by(8).find(|&at| has(at, KNOWN.0))?;
        let greatest = (0..128).step_by(8).find(|at| has(known + at, &KNOWN.1.to_ne_bytes()))?;
        let variable = (greatest..192).find(|at| has(known + at, KNOWN.2))?;
        // From 2.39 a value is two words, for a string's length, and a default precedes it. Red
        // Hat's 2.34 has only the default.
        let (value, is_set) = match variable - greatest {
            24 => (greatest + 8, greatest + 16),
            32 => (greatest + 16, greatest + 24),
            41 => (greatest + 24, greatest + 40),
            _ => return None,
        };
        let is_stride =
            |&step: &usize| has(known + step, PREFIX) || has(known.wrapping_sub(step), PREFIX);
        let stride = (variable.next_multiple_of(8)..256).step_by(8).find(is_stride)?;
        let is_entry = |&at: &usize| has(at, PREFIX) && at + stride <= bytes.len();
        let first = (0..=known).rev().step_by(stride).take_while(is_entry).last()?;
        let count = (first..).step_by(stride).take_while(is_entry).count();
        let start = relro.vaddr.in_memory(helper.bias()) + first;
        let memory = Memory { start, size: count * stride };
        Some(Self { memory, stride, kind: greatest.checked_sub(16)?, value, is_set, variable })
    }

    /// The entry whose string at `field` is `name`.
    fn named(&self, field: usize, name: &[u8]) -> Option<Memory> {
        let starts = (self.memory.start..self.memory.start + self.memory.size).step_by(self.stride);
        starts.map(|start| Memory { start, size: self.stride }).find(|entry| {
            // SAFETY: the rest of the entry is mapped, and nothing writes it meanwhile.
            let rest = unsafe { slice::from_raw_parts(entry.field(field), self.stride - field) };
            CStr::from_bytes_until_nul(rest).is_ok_and(|text| text.to_bytes() == name)
        })
    }

    /// As in glibc, a value that is malformed or out of range is ignored, and the result is `false`.
    ///
    /// # Safety
    ///
    /// `entry` is one of this table's, and is writable.
    unsafe fn set(&self, entry: Memory, text: &[u8]) -> bool {
        // SAFETY: `find` located the fields, and each value is one that glibc would have stored.
        unsafe {
            let kind = entry.get::<u32>(self.kind);
            let [least, greatest] = entry.get::<[u64; 2]>(self.kind + 8);
            let fits = |&value: &u64| match kind {
                SIGNED => (least as i64..=greatest as i64).contains(&(value as i64)),
                _ => (least..=greatest).contains(&value),
            };
            if kind == STRING {
                let copy: &[u8] = [text, b"\0"].concat().leak();
                entry.set(self.value, ptr::from_ref(copy).cast::<u8>());
                if self.is_set > self.value + 8 {
                    entry.set(self.value + 8, text.len());
                }
            } else if let Some(value) = number(text).filter(fits) {
                entry.set(self.value, value);
            } else {
                return false;
            }
            entry.set(self.is_set, true);
        }
        true
    }
}

/// A number as C writes it: decimal, octal or hexadecimal, perhaps negative.
fn number(text: &[u8]) -> Option<u64> {
    let (digits, radix) = match text {
        [b'-', rest @ ..] if !rest.starts_with(b"-") => return number(rest).map(u64::wrapping_neg),
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
