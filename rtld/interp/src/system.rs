//! What glibc's loader would take from the system for its searches: `$LIB`, `$PLATFORM` and the
//! `glibc-hwcaps` subdirectories. Each is slow to find out, and few programs need any.

use alloc::ffi::CString;
use core::ffi::CStr;

use underpin_elf::Elf;
use underpin_rtld::__private::Once;
use underpin_rtld::glibc::tokens;
use underpin_rtld::search::{Settings, Token};

use crate::interpreter::{INTERPRETER, lazily};
use crate::{glibc, linux};

/// Where the psABI has every system keep its loader.
const SYSTEM_HELPER: &CStr = c"/lib64/ld-linux-x86-64.so.2";

/// Each level of the processor, with those of its features that `glibc.cpu.hwcaps` can switch off.
/// Of two with a bar between them, either will do.
const LEVELS: [(&str, &str); 3] = [
    ("x86-64-v2", "CMOV CX8 SSE2 POPCNT SSSE3 SSE4_1 SSE4_2"),
    ("x86-64-v3", "AVX AVX2 BMI1 BMI2 FMA LZCNT MOVBE OSXSAVE XSAVE|XSAVEC"),
    ("x86-64-v4", "AVX512F AVX512BW AVX512CD AVX512DQ AVX512VL"),
];

pub fn token(token: Token) -> &'static [u8] {
    static LIB: Once<&[u8]> = Once::new();
    static PLATFORM: Once<&[u8]> = Once::new();
    match token {
        Token::Lib => lazily::<&[u8]>(&LIB, find_lib),
        Token::Platform => {
            let levels = levels();
            lazily::<&[u8]>(&PLATFORM, || tokens::platform(levels))
        }
    }
}

/// The levels that the processor has and the tunable leaves, best first.
pub fn levels() -> &'static [&'static str] {
    static USABLE: Once<&[&str]> = Once::new();
    lazily::<&[&str]>(&USABLE, || {
        let present = Settings::native_linux().hwcaps.map_or(&[][..], |levels| levels());
        let is_off = |feature: &str| {
            let mut changes = INTERPRETER.options().hwcaps.split(|&byte| byte == b',');
            changes.any(|change| change.strip_prefix(b"-") == Some(feature.as_bytes()))
        };
        let lacks = |need: &str| need.split('|').all(is_off);
        let lowest_off = LEVELS.iter().find(|(_, needs)| needs.split(' ').any(lacks));
        let at = lowest_off.and_then(|(level, _)| present.iter().position(|it| it == level));
        at.map_or(present, |at| &present[at + 1..])
    })
}

/// `$LIB` is built into the helper. The program's own search path may need it before the helper is
/// loaded, or even the program is in the loader's hands. Then their files are read.
fn find_lib() -> &'static [u8] {
    if let Some(helper) = glibc::helper() {
        // SAFETY: only what nobody can write is read.
        return tokens::lib(unsafe { helper.image() });
    }
    let named = || -> Option<CString> {
        let interpreter = |program: &Elf<'_>| Some(program.interpreter().ok()??.into());
        linux::with_elf(&CString::new(INTERPRETER.program_file()).ok()?, interpreter)?
    };
    let helper = INTERPRETER.helper_on_library_path();
    let helper = helper.or_else(|| named().filter(|named| glibc::is_helper(named)));
    let lib = linux::with_elf(helper.as_deref().unwrap_or(SYSTEM_HELPER), tokens::lib);
    lib.unwrap_or(Settings::native_linux().lib)
}
