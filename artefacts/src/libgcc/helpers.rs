//! The exports that have nothing to do with unwinding.
//!
//! Our crate has those that some compilers lack. The rest are taken from the compiler's `libgcc.a`,
//! which defines them as hidden and no linker flag undoes that. So we rename each definition,
//! and export under the real name a thunk that jumps to it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use underpin_elf::Machine;

use super::exports::{Export, Exports};
use super::{SONAME, global_symbols};
use crate::Builder;
use crate::builder::run;
use crate::error::{Error, Result};

/// What the renamed definitions start with.
const PREFIX: &str = "gcc";

/// x86's one exported variable and the function that fills it in. `cpu_model.c` exports both.
const CPU_MODEL: &str = "__cpu_model";
const CPU_MODEL_INIT: &str = "__cpu_indicator_init";

pub(super) fn is_cpu_model(name: &str) -> bool {
    [CPU_MODEL, CPU_MODEL_INIT].contains(&name)
}

/// The crate's helpers, as a linker pattern. Each has its version before its name, with a dot between.
pub(super) const OURS: &str = "GCC_*";

impl Builder {
    /// Gives the helpers in our `object` their real names, and adds them to `exports`.
    pub(super) fn adopt_our_helpers(&self, object: &Path, exports: &mut Exports) -> Result<()> {
        let mut objcopy = self.binutil("objcopy")?;
        for symbol in global_symbols(object)? {
            if let Some((version, name)) = symbol.rsplit_once('.')
                && version.starts_with(OURS.trim_end_matches('*'))
            {
                objcopy.arg(format!("--redefine-sym={symbol}={name}"));
                exports.add_ours(name, version);
            }
        }
        run(objcopy.arg(object)).map(drop)
    }

    /// Files and flags for the C compiler that supply every export but our own.
    pub(super) fn helper_inputs(&self, exports: &Exports) -> Result<Vec<OsString>> {
        let helpers = exports.symbols.iter().filter(|symbol| !symbol.is_ours);
        let names: BTreeSet<_> = helpers.map(|symbol| symbol.name.as_str()).collect();

        let object = self.scratch("gcc_helpers.o");
        self.extract(&self.toolchain_file("libgcc.a")?, names.iter().copied(), &object)?;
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
        if symbol.is_ours && symbol.is_default || is_cpu_model(name) {
            continue;
        }
        if !symbol.is_function {
            return Err(Error::new(SONAME, format!("cannot export GCC's variable {name}")));
        }
        let label = if symbol.is_default { name.clone() } else { format!("older{index}") };
        let prefix = if symbol.is_ours { "" } else { PREFIX };
        text += &format!(".globl {label}\n.type {label}, %function\n");
        text += &format!("{label}: {jump} {prefix}{name}\n.size {label}, . - {label}\n");
        if !symbol.is_default {
            text += &format!(".symver {label}, {name}@{version}\n");
        }
    }
    Ok(text + ".cfi_endproc\n")
}
