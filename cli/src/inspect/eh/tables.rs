//! From a file's unwind tables to the report's view of a function.

use std::collections::BTreeSet;

use underpin_elf::{Elf, Machine, Pointee, SymbolKind, Vaddr};
use underpin_unwind::cfi::{EhFrame, EhFrameHdr, Fde};
use underpin_unwind::lsda::{self, Lsda};
use underpin_unwind::{ErrorKind, Pointer, Region};

use super::report::{Action, CallSite, Function, Personality};
use super::rules::Rules;
use crate::inspect::Cause;
use crate::inspect::label::Label;
use crate::inspect::names::Names;

type Result<T> = std::result::Result<T, Cause>;

pub struct Tables<'a> {
    pub names: Names<'a>,
    elf: Elf<'a>,
    index: Option<(u64, EhFrameHdr<'a>)>,
    eh_frame: EhFrame<'a>,
}

impl<'a> Tables<'a> {
    pub fn new(elf: &Elf<'a>) -> Result<Self> {
        Self::with(elf, Names::new(elf)?)
    }

    pub fn with(elf: &Elf<'a>, names: Names<'a>) -> Result<Self> {
        let region = |address: Vaddr, bytes| Region::new(address.0, bytes, elf.machine());
        let index = match elf.eh_frame_hdr()? {
            Some((address, bytes)) => Some((address.0, EhFrameHdr::parse(region(address, bytes))?)),
            None => None,
        };
        // A static program has no index. The section, where there is one, also gives the end.
        let section = elf.sections().and_then(|sections| sections.find(".eh_frame"));
        let eh_frame = match (section, &index) {
            (Ok(Some(section)), _) => region(section.address, section.bytes),
            (_, Some((_, index))) => {
                region(Vaddr(index.eh_frame()), elf.bytes_from(Vaddr(index.eh_frame()))?)
            }
            (Err(error), None) => return Err(format!("cannot find .eh_frame: {error}").into()),
            (Ok(None), None) if elf.sections()?.iter().next().is_none() => {
                return Err("cannot find .eh_frame: it has no section table and no index".into());
            }
            (Ok(None), None) => return Err("it has no unwind tables (.eh_frame)".into()),
        };
        Ok(Self { names, elf: *elf, index, eh_frame: EhFrame::new(eh_frame) })
    }

    fn machine(&self) -> Machine {
        self.elf.machine()
    }

    pub fn index_address(&self) -> Option<u64> {
        self.index.map(|(address, _)| address)
    }

    pub fn fdes(&self) -> Result<Vec<Fde<'a>>> {
        // With no section headers, only the index says where a section with no terminator ends.
        let listed = self.index.and_then(|(_, index)| index.fde_count()).unwrap_or(u64::MAX);
        let fdes = self.eh_frame.fdes().take(usize::try_from(listed).unwrap_or(usize::MAX));
        Ok(fdes.collect::<std::result::Result<_, _>>()?)
    }

    /// The FDE that covers `pc`, if one does.
    pub fn find(&self, pc: u64) -> Result<Option<Fde<'a>>> {
        let found = match &self.index {
            Some((_, index)) => index.find(&self.eh_frame, pc),
            None => self.eh_frame.find(pc),
        };
        match found {
            Err(error) if error.kind() == ErrorKind::NoFde => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// Fails if [`function`](Self::function) would, in a fraction of the time.
    pub fn check(&self, fde: &Fde<'a>, with_rules: bool) -> Result<()> {
        fde.personality().map(|pointer| self.follow(pointer)).transpose()?;
        if let Some(lsda) = self.lsda(fde)? {
            self.call_sites(lsda, fde.range().start)?;
        }
        let mut rows = fde.rows().take(if with_rules { usize::MAX } else { 0 });
        Ok(rows.try_for_each(|row| row.map(drop))?)
    }

    fn lsda(&self, fde: &Fde<'a>) -> Result<Option<u64>> {
        let lsda = fde.lsda().map(|pointer| self.follow(pointer)).transpose()?;
        Ok(lsda.and_then(|lsda| lsda.address).map(|address| address.0))
    }

    pub fn function(&self, fde: &Fde<'a>, with_rules: bool) -> Result<Function> {
        let symbol = self.names.at(fde.range().start).map(|named| named.name);
        self.function_called(symbol, fde, with_rules)
    }

    /// The same, under the chosen one of its names.
    pub fn function_called(
        &self,
        symbol: Option<&[u8]>,
        fde: &Fde<'a>,
        with_rules: bool,
    ) -> Result<Function> {
        let (range, name) = (fde.range(), symbol.map(Label::symbol));
        let others = self.names.all_at(range.start).filter(|other| {
            Some(other.name) != symbol && other.symbol.kind() == SymbolKind::Function
        });
        // A constructor or a destructor has several symbols, and one name.
        let mut aliases: BTreeSet<_> = others.map(|other| Label::symbol(other.name)).collect();
        aliases.retain(|alias| Some(alias) != name.as_ref());
        let personality = fde.personality().map(|pointer| self.follow(pointer)).transpose()?;
        let lsda = self.lsda(fde)?;
        let rows = fde.rows().take(if with_rules { usize::MAX } else { 0 });
        let rules = rows.map(|row| Ok(Rules::new(&row?, fde, self.machine())));
        Ok(Function {
            name,
            symbol: symbol.map(Label::from),
            aliases: aliases.into_iter().collect(),
            from: range.start,
            to: range.end,
            fde: fde.address(),
            signal_frame: fde.is_signal_frame(),
            personality: personality.map(|routine| Personality {
                name: self.names.name_of(routine).map(Label::symbol),
                address: routine.address.map(|address| address.0),
            }),
            lsda,
            call_sites: lsda.map_or(Ok(Vec::new()), |lsda| self.call_sites(lsda, range.start))?,
            rules: rules.collect::<Result<_>>()?,
        })
    }

    fn call_sites(&self, address: u64, function: u64) -> Result<Vec<CallSite>> {
        let region = Region::new(address, self.elf.bytes_from(Vaddr(address))?, self.machine());
        let lsda = Lsda::parse(region, function)?;
        let describe = |site: lsda::CallSite| {
            let actions = lsda.actions(&site).map(|action| self.action(&lsda, action?));
            let (range, target) = (site.range(), site.landing_pad());
            let actions = actions.collect::<Result<_>>()?;
            Ok(CallSite { from: range.start, to: range.end, target, actions })
        };
        lsda.call_sites().map(|site| describe(site?)).collect()
    }

    fn action(&self, lsda: &Lsda<'a>, action: lsda::Action) -> Result<Action> {
        Ok(match action {
            lsda::Action::Cleanup => Action::Cleanup,
            lsda::Action::Catch(number) => match self.type_name(lsda, number)? {
                Some(r#type) => Action::Catch { r#type },
                None => Action::CatchAll,
            },
            lsda::Action::Specification(number) => {
                let types = lsda.specification(number).map(|entry| self.type_name(lsda, entry?));
                Action::Specification {
                    allows: types.filter_map(Result::transpose).collect::<Result<_>>()?,
                }
            }
        })
    }

    /// `None` for `catch (...)`.
    fn type_name(&self, lsda: &Lsda<'a>, number: u64) -> Result<Option<Label>> {
        let info = match lsda.type_entry(number)? {
            Some(pointer) => Some(self.follow(pointer)?),
            None => self.names.relocated(Vaddr(lsda.type_entry_address(number)?))?,
        };
        let Some(info) = info else { return Ok(None) };
        if let Some(mangled) = self.names.name_of(info).and_then(|name| name.strip_prefix(b"_ZTI"))
        {
            return Ok(Some(Label::cxx_type(mangled)));
        }
        // With no symbol, ask the `type_info` itself: its second word points to the mangled name.
        let word = self.elf.class().word_size() as u64;
        let name = info.address.and_then(|info| {
            self.elf.string(self.names.pointee(info.offset(word)).ok()?.address?).ok()
        });
        Ok(Some(match (name, self.names.name_of(info)) {
            (Some(name), _) => Label::cxx_type(name.to_bytes()),
            (None, Some(symbol)) => Label::symbol(symbol),
            (None, None) => format!("the type at {}", info.address.unwrap_or_default()).into(),
        }))
    }

    fn follow(&self, pointer: Pointer) -> Result<Pointee<'a>> {
        Ok(match pointer {
            Pointer::Direct(address) => Vaddr(address).into(),
            Pointer::Indirect(slot) => self.names.pointee(Vaddr(slot))?,
        })
    }
}
