# find_package(Underpin) gives these targets:
#
#   Underpin::unwind         the unwinder, as a shared library
#   Underpin::unwind_static  the unwinder, linked in
#   Underpin::cxxabi         the C++ runtime and the unwinder, linked in
#   Underpin::loader         the loader's C interface

if(TARGET Underpin::unwind)
  return()
endif()

# The real path, since /lib may be a link to /usr/lib.
get_filename_component(_underpin "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_underpin "${_underpin}/../../.." ABSOLUTE)

# A program that throws need not name any of the unwinder's symbols, so the library is forced in. The
# search path is given outright: CMake's own is removed on installing, and the program would then get
# the system's libgcc_s.so.1 with no error.
add_library(Underpin::unwind INTERFACE IMPORTED)
set_property(TARGET Underpin::unwind PROPERTY INTERFACE_LINK_OPTIONS
  "SHELL:-Xlinker -rpath -Xlinker \"${_underpin}/lib/underpin\""
  "SHELL:-Wl,--push-state,--no-as-needed \"${_underpin}/lib/underpin/libgcc_s.so.1\" -Wl,--pop-state")

add_library(Underpin::unwind_static STATIC IMPORTED)
set_property(TARGET Underpin::unwind_static PROPERTY IMPORTED_LOCATION
  "${_underpin}/lib/libunderpin_unwind.a")

add_library(Underpin::cxxabi STATIC IMPORTED)
set_property(TARGET Underpin::cxxabi PROPERTY IMPORTED_LOCATION
  "${_underpin}/lib/libunderpin_cxxabi.a")

add_library(Underpin::loader SHARED IMPORTED)
set_property(TARGET Underpin::loader PROPERTY IMPORTED_LOCATION "${_underpin}/lib/libunderpin.so")

set_property(TARGET Underpin::unwind Underpin::unwind_static Underpin::cxxabi Underpin::loader
  PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${_underpin}/include")
unset(_underpin)
