//! What the loader knows: its objects and namespaces, the locks around them, and the traits
//! through which it asks the program around it.

mod address_map;
mod c_types;
mod collector;
mod directories;
mod embedder;
mod host;
mod link_map;
mod loader;
mod namespace;
mod object;
mod object_set;
mod scope;
mod startup_filter;
mod thread;

pub use self::address_map::Location;
pub use self::c_types::{AddressInfo, FoundObject, PhdrInfo};
pub use self::collector::Pin;
pub(crate) use self::collector::{Postponed, sort_for_finalising};
pub use self::embedder::{Arguments, Embedder, Event, Habits};
pub(crate) use self::host::{Hold, Host, HostLibrary, Sought};
pub use self::link_map::{DebugInterface, LinkMap};
pub use self::loader::Loader;
pub(crate) use self::loader::{Guarded, Tables, spread};
pub use self::namespace::Namespace;
pub(crate) use self::namespace::{Key, Space};
pub use self::object::Object;
#[cfg(feature = "start")]
pub(crate) use self::object::blueprint::rebase;
pub(crate) use self::object::{Blueprint, Mapping, Memory, Stage, versions::check_versions};
pub(crate) use self::object_set::ObjectSet;
pub(crate) use self::scope::{Members, Scope};
pub(crate) use self::startup_filter::StartupFilter;
pub(crate) use self::thread::UNREAD_ERRORS;
pub use self::thread::{ErrorSlot, ThreadRecord};
use self::{address_map::AddressMap, collector::Collector, link_map::ListState, object::Links};
