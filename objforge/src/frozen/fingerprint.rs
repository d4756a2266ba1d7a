//! The hash that ties a segment to the classes that wrote it: 64-bit FNV-1a, at compile time.
//! It catches accidents. Safety never rests on it, because validation uses the reader's own types.

/// A hash in progress.
#[derive(Clone, Copy)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// Starts the description of a `kind` of type.
    pub const fn of(kind: &str) -> Self {
        Fingerprint(0xcbf2_9ce4_8422_2325).name(kind)
    }

    /// Adds a name, ended by a zero byte.
    pub const fn name(self, name: &str) -> Self {
        self.bytes(name.as_bytes()).bytes(&[0])
    }

    /// Adds a number, or the fingerprint of a part.
    pub const fn number(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    /// The result.
    pub const fn finish(self) -> u64 {
        self.0
    }

    const fn bytes(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, rest @ ..] = bytes {
            self.0 = (self.0 ^ *byte as u64).wrapping_mul(0x100_0000_01b3);
            bytes = rest;
        }
        self
    }
}
