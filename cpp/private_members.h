// Members of c10's classes that have no accessor. An explicit instantiation may name a private one.
#pragma once

// Afterwards `object.*member(Tag{})` is that member.
#define RTORCHPTR_EXPOSE(Tag, pointer)          \
  struct Tag {};                                \
  inline auto member(Tag);                      \
  template <auto kMember>                       \
  struct Expose##Tag {                          \
    friend auto member(Tag) { return kMember; } \
  };                                            \
  template struct Expose##Tag<pointer>
