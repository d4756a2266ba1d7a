//! The part of a row that unwinding uses: a rule for each register that the architecture tracks.
//!
//! A [`Row`](crate::cfi::Row) can hold any register of any machine. This takes far less time and stack.

use super::Abi;
use crate::cfi::{Fde, Head, Packed, Rules, SigningKey};
use crate::error::Result;

/// The rules at one address. `N` is at least [`Abi::columns`].
pub(crate) struct Columns<const N: usize> {
    /// In the order of [`Abi::column`].
    pub(super) rules: [Packed; N],
    pub(crate) head: Head,
    /// What the expressions' places are relative to.
    pub(super) cie: u64,
    pub(super) return_address: u16,
    pub(crate) key: SigningKey,
    pub(crate) is_signal_frame: bool,
}

struct Filler<'a, C, const N: usize> {
    /// [`Abi::column`], as a type of its own so that it is compiled in.
    column: C,
    rules: &'a mut [Packed; N],
    initial: [Packed; N],
}

impl<const N: usize> Columns<N> {
    pub(crate) const EMPTY: Self = Self {
        rules: [Packed::SameValue; N],
        head: Head::EMPTY,
        cie: 0,
        return_address: 0,
        key: SigningKey::A,
        is_signal_frame: false,
    };

    /// Turns empty columns into those for `pc`. `column` is [`Abi::column`].
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        column: impl Fn(u16) -> Option<usize>,
        fde: &Fde<'_>,
        pc: u64,
    ) -> Result<()> {
        (self.cie, self.return_address) = (fde.cie_address(), fde.return_address_register().0);
        (self.key, self.is_signal_frame) = (fde.signing_key(), fde.is_signal_frame());
        let mut filler = Filler { column, rules: &mut self.rules, initial: Self::EMPTY.rules };
        fde.run(pc, &mut self.head, &mut filler)
    }

    #[inline(always)]
    pub(super) fn rule(&self, abi: &Abi, register: u16) -> Packed {
        abi.column(register).map_or(Packed::SameValue, |column| self.rules[column])
    }

    /// The key that the return address is signed with, if it is signed.
    #[inline(always)]
    pub(crate) fn signing_key(&self) -> Option<SigningKey> {
        self.head.signed.then_some(self.key)
    }
}

impl<C: Fn(u16) -> Option<usize>, const N: usize> Rules for Filler<'_, C, N> {
    #[inline(always)]
    fn set(&mut self, register: u16, rule: Packed) -> Option<()> {
        if let Some(column) = (self.column)(register) {
            self.rules[column] = rule;
        }
        Some(())
    }

    #[inline(always)]
    fn restore(&mut self, register: u16) {
        if let Some(column) = (self.column)(register) {
            self.rules[column] = self.initial[column];
        }
    }

    #[inline(always)]
    fn keep_as_initial(&mut self) {
        self.initial = *self.rules;
    }
}
