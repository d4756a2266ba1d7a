//! The exports that have nothing to do with unwinding, taken from the compiler's archives.
//!
//! The archives define them as hidden, which no linker flag undoes. So we rename each definition,
//! and export under the real name a thunk that jumps to it.

use std::collections::BTreeSet;
use std::ffi::OsString;

use underpin_elf::Machine;

use super::SONAME;
use super::exports::{Export, Exports};
use crate::Builder;
use crate::builder::run;
use crate::error::{Error, Result};

/// What the renamed definitions start with.
const PREFIX: &str = "gcc";

/// x86's one exported variable and the function that fills it in. `cpu_model.c` exports both.
const CPU_MODEL: &str = "__cpu_model";
const CPU_MODEL_INIT: &str = "__cpu_indicator_init";

impl Builder {
    /// Files and flags for the C compiler that supply every export but our own.
    pub(super) fn helper_inputs(&self, exports: &Exports) -> Result<Vec<OsString>> {
        let helpers = exports.symbols.iter().filter(|symbol| !symbol.is_ours());
        let names: BTreeSet<_> = helpers.map(|symbol| symbol.name.as_str()).collect();

        // Emulated TLS shares an archive with GCC's unwinder, but no member of it.
        let archives = [self.toolchain_file("libgcc.a")?, self.toolchain_file("libgcc_eh.a")?];
        let object = self.scratch("gcc_helpers.o");
        self.extract(&archives, names.iter().copied(), &object)?;
        let renames = names.iter().map(|name| format!("--redefine-sym={name}={PREFIX}{name}"));
        run(self.binutil("objcopy")?.args(renames).arg(&object))?;

        let thunks = self.write_scratch("thunks.s", &thunks(exports)?)?;
        let mut inputs = vec![thunks.into()];
        if let Some(model) = exports.symbols.iter().find(|symbol| symbol.name == CPU_MODEL) {
            inputs.push(self.write_scratch("cpu_model.c", include_str!("cpu_model.c"))?.into());
            inputs.push(format!("-DMODEL_SIZE={}", model.size).into());
            inputs.push(format!("-DVERSION=\"{}\"", model.version).into());
        }
        inputs.push(object.into());
        Ok(inputs)
    }
}

/// Assembly for the helpers' thunks, and for any older version of one of our own functions.
fn thunks(exports: &Exports) -> Result<String> {
    let jump = match exports.machine {
        Machine::X86_64 => "jmp",
        Machine::AARCH64 => "b",
        other => return Err(Error::new(SONAME, format!("the unwinder has no port to {other}"))),
    };
    // No thunk touches the stack, so one empty FDE describes them all.
    let mut text =
        String::from(".section .note.GNU-stack, \"\", %progbits\n.text\n.cfi_startproc\n");
    for (index, symbol) in exports.symbols.iter().enumerate() {
        let Export { name, version, .. } = symbol;
        if symbol.is_ours() && symbol.is_default || [CPU_MODEL, CPU_MODEL_INIT].contains(&&**name) {
            continue;
        }
        if !symbol.is_function {
            return Err(Error::new(SONAME, format!("cannot export GCC's variable {name}")));
        }
        let label = if symbol.is_default { name.clone() } else { format!("older{index}") };
        let prefix = if symbol.is_ours() { "" } else { PREFIX };
        text += &format!(".globl {label}\n.type {label}, %function\n");
        text += &format!("{label}: {jump} {prefix}{name}\n.size {label}, . - {label}\n");
        if !symbol.is_default {
            text += &format!(".symver {label}, {name}@{version}\n");
        }
    }
    Ok(text + ".cfi_endproc\n")
}
