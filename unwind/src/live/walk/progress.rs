//! Ends a walk that bad tables would keep going for ever.
//!
//! A step that follows a recipe reads the stack and moves up it, so it cannot repeat. Other steps
//! may do anything: change stacks, or take a return address from a register.

/// How many steps in a row may read nothing from the stack. Each needs a register of its own to
/// hold a return address, and no machine has this many.
const MAX_BLIND_STEPS: u32 = 100;

/// Where a walk is: its `ip` and its stack pointer.
pub(super) type Position = (usize, usize);

#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// Steps that did not move up the stack. Any cycle has one.
    descents: usize,
    /// Where the last of those whose number is a power of two led (Brent's cycle detection).
    landmark: Position,
    blind_steps: u32,
    /// How many frames had been left after the last blind step.
    blind_until: usize,
}

impl Progress {
    pub(super) const START: Self =
        Self { descents: 0, landmark: (0, 0), blind_steps: 0, blind_until: 0 };

    /// Notes the walk's step number `count`, and says whether the walk can still end.
    pub(super) fn allows(
        &mut self,
        count: usize,
        from: Position,
        to: Position,
        read_stack: bool,
    ) -> bool {
        if !read_stack {
            self.blind_steps = if self.blind_until + 1 == count { self.blind_steps + 1 } else { 1 };
            self.blind_until = count;
        }
        if to.1 <= from.1 {
            if to == from || self.descents > 0 && to == self.landmark {
                return false;
            }
            self.descents += 1;
            if self.descents.is_power_of_two() {
                self.landmark = to;
            }
        }
        self.blind_steps <= MAX_BLIND_STEPS
    }
}
