//! Spells the name of a thrown type, for the last message of a program that may have no memory left.
//!
//! It reads built-in types, pointers, and classes with their namespaces and simple template arguments
//! (Itanium C++ ABI, 5.1.5). Any other name is shown mangled, for `c++filt -t`.

use core::fmt::{self, Error, Write};

use underpin_elf::Text;

/// A mangled type, displayed as C++.
pub(crate) struct Demangled<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Demangled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Discard;
        impl Write for Discard {
            fn write_str(&mut self, _: &str) -> fmt::Result {
                Ok(())
            }
        }
        let mut trial = Reader { rest: self.0, out: &mut Discard };
        match trial.any_type(MAX_DEPTH).is_ok() && trial.rest.is_empty() {
            true => Reader { rest: self.0, out: f }.any_type(MAX_DEPTH),
            false => Text(self.0).fmt(f),
        }
    }
}

/// Bounds the stack that a name can take.
const MAX_DEPTH: u32 = 8;

const BUILT_IN: &str = "v void,w wchar_t,b bool,c char,a signed char,h unsigned char,s short,\
    t unsigned short,i int,j unsigned int,l long,m unsigned long,x long long,y unsigned long long,\
    f float,d double,e long double,Dn decltype(nullptr)";

struct Reader<'a> {
    rest: &'a [u8],
    out: &'a mut dyn Write,
}

impl Reader<'_> {
    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix.as_bytes()).inspect(|rest| self.rest = rest).is_some()
    }

    fn any_type(&mut self, depth: u32) -> fmt::Result {
        let depth = depth.checked_sub(1).ok_or(Error)?;
        let mut built_in = BUILT_IN.split(',').filter_map(|entry| entry.split_once(' '));
        if let Some((_, name)) = built_in.find(|(code, _)| self.take(code)) {
            return self.out.write_str(name);
        } else if let Some((_, suffix)) =
            [("P", "*"), ("K", " const")].iter().find(|(code, _)| self.take(code))
        {
            self.any_type(depth)?;
            return self.out.write_str(suffix);
        }
        let is_nested = self.take("N");
        if self.take("St") {
            self.out.write_str("std::")?;
        }
        self.component(depth)?;
        while is_nested && !self.take("E") {
            self.out.write_str("::")?;
            self.component(depth)?;
        }
        Ok(())
    }

    /// An identifier after its length, and any template arguments.
    fn component(&mut self, depth: u32) -> fmt::Result {
        let (digits, rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
        let (identifier, rest) =
            length.and_then(|length| rest.split_at_checked(length)).ok_or(Error)?;
        self.rest = rest;
        let is_anonymous = identifier.starts_with(b"_GLOBAL__N");
        write!(
            self.out,
            "{}",
            Text(if is_anonymous { b"(anonymous namespace)" } else { identifier })
        )?;
        if self.take("I") {
            let mut separator = "<";
            while !self.take("E") {
                self.out.write_str(separator)?;
                self.any_type(depth)?;
                separator = ", ";
            }
            self.out.write_str(">")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::string::ToString;

    #[test]
    fn simple_names_are_spelt_and_others_are_left_mangled() {
        for (mangled, shown) in [
            ("i", "int"),
            ("PKc", "char const*"),
            ("St13runtime_error", "std::runtime_error"),
            (
                "NSt10filesystem7__cxx1116filesystem_errorE",
                "std::filesystem::__cxx11::filesystem_error",
            ),
            ("N12_GLOBAL__N_14OopsE", "(anonymous namespace)::Oops"),
            ("N3app5ErrorIiP1AE4KindE", "app::Error<int, A*>::Kind"),
            ("4PairI1AS0_E", "4PairI1AS0_E"),
            ("PFvvE", "PFvvE"),
            ("99short", "99short"),
            ("N1A", "N1A"),
            ("PPPPPPPPPi", "PPPPPPPPPi"),
            ("", ""),
        ] {
            assert_eq!(super::Demangled(mangled.as_bytes()).to_string(), shown);
        }
    }
}
