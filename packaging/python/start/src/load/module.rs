//! The program and the libraries that glibc has loaded.

use core::ffi::{CStr, c_int, c_void};

use underpin_elf::{Dynamic, Elf, Name, Segments, Vaddr, Wanted};

use super::string;

/// One of them. It stays loaded for as long as our constructor runs.
#[derive(Clone, Copy)]
pub struct Module {
    pub path: &'static CStr,
    pub bias: usize,
    pub elf: Elf<'static>,
}

impl Module {
    /// The first that is `wanted`, starting with the program.
    ///
    /// # Safety
    ///
    /// The result is not used after its library is unloaded.
    pub unsafe fn find<F: FnMut(&Self) -> bool>(wanted: F) -> Option<Self> {
        unsafe extern "C" fn visit<F: FnMut(&Module) -> bool>(
            info: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: glibc describes a mapped module, and passes on the pointer from below.
            let (module, (wanted, found)) = unsafe {
                let (info, bias) = (&*info, (*info).dlpi_addr as usize);
                let segments = Segments::from_raw(info.dlpi_phdr.cast(), info.dlpi_phnum.into());
                let (path, elf) = (string(info.dlpi_name), Elf::from_image(bias, segments));
                (Module { path, bias, elf }, &mut *search.cast::<(F, Option<Module>)>())
            };
            *found = Some(module).filter(wanted);
            found.is_some().into()
        }
        let mut search = (wanted, None::<Self>);
        // SAFETY: `visit` takes the pointer for what it is.
        unsafe { libc::dl_iterate_phdr(Some(visit::<F>), (&raw mut search).cast()) };
        search.1
    }

    /// Loads an unwinder for good, and returns its handle too. Being global, it also serves libraries
    /// that ask for LLVM's unwinder or for a renamed libgcc.
    ///
    /// # Safety
    ///
    /// Its constructors are sound.
    pub unsafe fn open(path: &CStr) -> Option<(*mut c_void, Self)> {
        // SAFETY: by the contract, and it is never closed.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
            Some((handle, Self::find(|it| !handle.is_null() && it.path == path)?))
        }
    }

    pub fn is_named(&self, name: &[u8]) -> bool {
        self.table().and_then(|table| table.soname().ok()?).is_some_and(|it| it.to_bytes() == name)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.elf.segments().containing(Vaddr(address.wrapping_sub(self.bias) as u64), 1).is_some()
    }

    pub fn is_unwinder(&self) -> bool {
        self.defines(b"_Unwind_RaiseException")
    }

    pub fn defines(&self, name: &[u8]) -> bool {
        let symbols = self.table().and_then(|table| table.symbols().ok());
        symbols.is_some_and(|symbols| symbols.find(&Name::new(name), Wanted::Default).is_some())
    }

    pub fn table(&self) -> Option<Dynamic<'static>> {
        self.elf.dynamic_in_use().ok()?
    }

    /// The address and the name of each word that a relocation sets to a symbol.
    pub fn bindings(&self) -> impl Iterator<Item = (usize, &'static CStr)> + use<> {
        let (table, bias) = (self.table(), self.bias);
        let symbols = table.and_then(|table| table.symbols().ok());
        let lists = table.into_iter().flat_map(|it| [it.relocations(), it.plt_relocations()]);
        let relocations = lists.flatten().flat_map(|mut list| {
            list.take_relative(|_, _| true);
            list
        });
        relocations.filter(|it| it.symbol != 0).filter_map(move |relocation| {
            let name = symbols?.name(&symbols?.get(relocation.symbol).ok()?).ok()?;
            Some((relocation.address.in_memory(bias), name))
        })
    }
}
