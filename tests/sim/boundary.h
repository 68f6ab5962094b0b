// Where the library ends and the simulator begins, for the tools that must watch only the former.
//
// ThreadSanitizer sees neither the simulator's accesses nor its lock, which would seem to order the library's
// threads and so hide their races. For that the simulator must be compiled without it.
#pragma once

#include <stdbool.h>

bool tx_sim_has_thread_sanitizer(void);

// Around all that a simulated function does.
void tx_sim_enter(void);
void tx_sim_leave(void);

// Within those, around all that switches stacks.
void tx_sim_enter_kernel(void);
void tx_sim_leave_kernel(void);
