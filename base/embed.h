// Defines `name` as the text of a file, by its path from the top of the source tree.
#pragma once

#define TX_EMBED(name, path)                                                               \
  __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
  extern const char name[] __attribute__((visibility("hidden")))
