// Follows the user's header in everything that clang is asked to compile.
namespace underpin_bind {

// Lets any type be written where only a name can stand.
template <class T> using Is = T;

// Instantiates a template, and does nothing to a class that is only declared.
template <class T, int = sizeof(T)> char complete(int);
template <class> char complete(long);

template <class T> T make() noexcept;

template <int N> struct Number {
    static constexpr int value = N;
};

template <class Throwing, class Noexcept> struct Choose {
    static Number<0> from(Throwing, long);
    static Number<1> from(Noexcept, int);
};

// Shows where a derived class puts its first slot and its first byte, and whether it can be
// constructed with no arguments.
template <class T, bool = __is_final(T)> struct Next : T {
    Next() = default;
    virtual void underpin_slot();
    char underpin_byte;
};
template <class T> struct Next<T, true> {};

// On x86-64, what a va_list parameter points to has no name in C++.
template <class T> struct Element {
    using Type = T;
};
template <class T> struct Element<T[1]> {
    using Type = T;
};
using VaListElement = Element<__builtin_va_list>::Type;

// A placement new that needs no header.
struct Place {
    void *address;
};

#ifdef __GXX_RTTI
constexpr bool has_rtti = true;
#else
constexpr bool has_rtti = false;
#endif

#ifdef _LIBCPP_ABI_ALTERNATE_STRING_LAYOUT
constexpr bool has_usual_strings = false;
#else
constexpr bool has_usual_strings = true;
#endif

constexpr bool has_relative_vtables = __has_feature(cxx_abi_relative_vtable);

} // namespace underpin_bind

inline void *operator new(decltype(sizeof 0), underpin_bind::Place place) { return place.address; }
