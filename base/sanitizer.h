// What the arena and the simulator's fibers must tell AddressSanitizer, which knows only malloc and threads.
#pragma once

#if defined(__SANITIZE_ADDRESS__)
#define TX_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TX_SANITIZED 1
#endif
#endif

#ifdef TX_SANITIZED
#include <sanitizer/asan_interface.h>
#else
#define TX_SANITIZED 0
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif
