//! Hot reload. A closed library may linger for a thread's destructors. If its file has been replaced
//! meanwhile, the next open must get the new code.

use crate::error::ErrorKind;
use crate::map::Load;
use crate::map::files::is_shortage;
use crate::map::source::OpenFile;
use crate::state::{Key, Object, Tables};
use crate::support::Shared;

impl Load {
    /// The object of this namespace that goes by `name`, unless it is such a library.
    pub(super) fn current(&self, name: &[u8]) -> Result<Option<Shared<Object>>, ErrorKind> {
        loop {
            let tables = self.loader.tables();
            let object = match self.space.find(Key::Name(name), &tables) {
                Some(object) if self.loader.host().is_some() && object.lingers(&tables) => object,
                other => return Ok(other),
            };
            drop(tables);
            let status = match OpenFile::open(self.loader.platform, object.path()) {
                Err(failure) if is_shortage(&failure) => return Err(failure),
                outcome => outcome.ok().and_then(|file| file.status),
            };
            let tables = self.loader.tables();
            if status.is_none_or(|it| {
                self.space.find(Key::File(it.identity), &tables).as_ref() == Some(&object)
            }) {
                return Ok(Some(object));
            }
            self.space.remove(&object, &tables);
        }
    }
}

impl Object {
    /// Whether it is closed, and stays for the destructors of itself or of a library that needs it.
    fn lingers(&self, tables: &Tables) -> bool {
        let leaders = self.links(tables).leaders.borrow();
        let users = leaders.iter().map(|leader| &**leader).chain([self]).map(|it| it.links(tables));
        users.clone().all(|links| links.opens.get() == 0 && !links.permanent.get())
            && users.clone().any(|links| links.pins.get() != 0)
    }
}
