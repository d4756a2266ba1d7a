//! What the standard says that each cast and handler gives, worked out on sets of subobjects.

use std::collections::{BTreeMap, BTreeSet};

use super::{CLASSES, Hierarchy, hierarchy, targets};

struct Subobject {
    class: usize,
    /// It and its bases.
    parts: BTreeSet<usize>,
    /// Those to which some path is public.
    public_parts: BTreeSet<usize>,
}

/// Its subobjects are numbered in the order that they are constructed, so the last is the whole.
#[derive(Default)]
struct Object {
    subobjects: Vec<Subobject>,
    virtual_bases: BTreeMap<usize, usize>,
}

impl Object {
    fn construct_virtual_bases(&mut self, hierarchy: &Hierarchy, class: usize) {
        for base in &hierarchy[class] {
            self.construct_virtual_bases(hierarchy, base.class);
            if base.is_virtual && !self.virtual_bases.contains_key(&base.class) {
                let number = self.construct(hierarchy, base.class);
                self.virtual_bases.insert(base.class, number);
            }
        }
    }

    fn construct(&mut self, hierarchy: &Hierarchy, class: usize) -> usize {
        let (mut parts, mut public_parts) = (BTreeSet::new(), BTreeSet::new());
        for base in &hierarchy[class] {
            let number = if base.is_virtual {
                self.virtual_bases[&base.class]
            } else {
                self.construct(hierarchy, base.class)
            };
            parts.extend(&self.subobjects[number].parts);
            public_parts.extend(
                self.subobjects[number].public_parts.iter().filter(|_| base.access == "public"),
            );
        }
        let number = self.subobjects.len();
        parts.insert(number);
        public_parts.insert(number);
        self.subobjects.push(Subobject { class, parts, public_parts });
        number
    }

    fn only(&self, is_wanted: impl Fn(&Subobject) -> bool) -> Option<usize> {
        let mut wanted =
            (0..self.subobjects.len()).filter(|&number| is_wanted(&self.subobjects[number]));
        wanted.next().filter(|_| wanted.next().is_none())
    }

    fn is_public(&self, number: usize) -> bool {
        self.subobjects.last().is_some_and(|whole| whole.public_parts.contains(&number))
    }

    /// \[except.handle\]: an unambiguous public base.
    fn base(&self, class: usize) -> Option<usize> {
        self.only(|it| it.class == class).filter(|&number| self.is_public(number))
    }

    /// \[expr.dynamic.cast\]: down, or else across.
    fn cast(&self, source: usize, class: usize) -> Option<usize> {
        let down = self.only(|it| it.class == class && it.parts.contains(&source));
        let down = down.filter(|&number| self.subobjects[number].public_parts.contains(&source));
        down.or(self.base(class).filter(|_| self.is_public(source)))
    }
}

/// The lines that the hierarchy's program must print.
pub fn answers(seed: u64) -> Vec<String> {
    let (hierarchy, mut lines) = (hierarchy(seed), Vec::new());
    let show =
        |answer: Option<usize>| answer.map_or(" -".to_owned(), |number| format!(" {number}"));
    for class in 0..CLASSES {
        let mut object = Object::default();
        object.construct_virtual_bases(&hierarchy, class);
        object.construct(&hierarchy, class);
        for (source, subobject) in object.subobjects.iter().enumerate() {
            let casts: String = targets(&hierarchy, subobject.class)
                .map(|target| show(object.cast(source, target)))
                .collect();
            lines.push(format!("{seed}/C{class}: casts from {source}:{casts}"));
        }
        let caught = (0..CLASSES).map(|handler| object.base(handler));
        let null = caught.clone().map(|base| if base.is_some() { " null" } else { " -" }).collect();
        lines.extend(
            [caught.map(show).collect::<String>(), null]
                .map(|line| format!("{seed}/C{class}: handlers:{line}")),
        );
    }
    lines
}
