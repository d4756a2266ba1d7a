//! The program's threads, which take turns.

use crate::cpu::Thread;

const MAX_THREADS: usize = 16;

enum Slot {
    Free,
    Running,
    /// Its number is not reused until another thread has joined it.
    Ended,
}

pub struct Threads {
    slots: [(Slot, Thread); MAX_THREADS],
    current: usize,
}

impl Threads {
    pub fn new(main: Thread) -> Self {
        let mut slots = core::array::from_fn(|_| (Slot::Free, Thread::new(0, 0)));
        slots[0] = (Slot::Running, main);
        Self { slots, current: 0 }
    }

    pub fn current(&mut self) -> &mut Thread {
        &mut self.slots[self.current].1
    }

    /// Gives the next thread its turn.
    pub fn switch(&mut self) {
        let mut order = (1..=MAX_THREADS).map(|step| (self.current + step) % MAX_THREADS);
        let next = order.find(|&number| matches!(self.slots[number].0, Slot::Running));
        self.current = next.expect("the last thread ended without calling exit");
    }

    pub fn add(&mut self, thread: Thread) -> Option<usize> {
        let number = self.slots.iter().position(|(slot, _)| matches!(slot, Slot::Free))?;
        self.slots[number] = (Slot::Running, thread);
        Some(number)
    }

    pub fn end_current(&mut self) {
        self.slots[self.current].0 = Slot::Ended;
        self.switch();
    }

    /// Forgets a thread if it has ended, and says whether it has.
    pub fn try_join(&mut self, number: usize) -> Option<bool> {
        let (slot, _) = self.slots.get_mut(number)?;
        match slot {
            Slot::Free => None,
            Slot::Running => Some(false),
            Slot::Ended => {
                *slot = Slot::Free;
                Some(true)
            }
        }
    }
}
