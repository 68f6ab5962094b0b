// Turns the signals of a bad access into a call.
#pragma once

// Until the release, a bad access by this thread calls `trapped`, on a stack of its own. It must not return.
void tx_sim_set_trap(void (*trapped)(const void *address));
void tx_sim_release_trap(void);
